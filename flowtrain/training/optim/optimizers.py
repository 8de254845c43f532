"""Build an optimizer, ours or the user's, step it, and restore its state."""

import inspect
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from flowtrain import targets
from flowtrain.errors import require, require_choice
from flowtrain.targets import TARGET, Part
from flowtrain.training.plain_data import as_plain_data

_TARGETS = {"adam": "torch.optim.Adam", "adamw": "torch.optim.AdamW", "soap": "flowtrain.Soap"}
_LAYERS_WITH_NO_DECAY = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.LayerNorm, nn.RMSNorm)
_SWITCHES = ("fused", "foreach", "capturable")  # they choose an implementation, and may change on a resume


@dataclass
class OptimizerConfig:
    name: str = "adam"  # adam adds the decay to the gradient; the others apply it to the weights
    lr: float = 1e-4  # the schedule's highest rate
    betas: list[float] = field(default_factory=lambda: [0.9, 0.999])
    weight_decay: float = 4e-4
    clip_norm: float | None = None  # of all gradients together

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, list(_TARGETS))
        for key in ("lr", "weight_decay"):
            require(0 <= getattr(self, key) <= 1e6, f"optimizer.{key}", "from 0 to 1e6", getattr(self, key))
        in_range = len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas)
        require(in_range, "optimizer.betas", "two numbers, from 0 to under 1", self.betas)
        _check_clip_norm(self.clip_norm)


def _check_clip_norm(clip: object) -> None:
    is_valid = clip is None or (isinstance(clip, int | float) and not isinstance(clip, bool) and clip > 0)
    require(is_valid, "optimizer.clip_norm", "above 0, or null for no clipping", clip)


def optimizer_part(config: OptimizerConfig | Part) -> tuple[Part, float | None]:
    """Return the optimizer's `_target_` with its arguments, and `clip_norm`, which is for the step."""
    part = dict(config) if isinstance(config, dict) else asdict(config)
    if TARGET not in part:
        part |= {TARGET: _TARGETS[part.pop("name")], "betas": tuple(part["betas"])}
    _check_clip_norm(clip_norm := part.pop("clip_norm", None))
    return part, clip_norm


def build_optimizer(
    part: Part, model: nn.Module, loss_weights: Sequence[nn.Parameter], fused: bool
) -> Optimizer:
    """A class or function gets two groups of weights. If its first argument is `model`, it gets that."""
    make = targets.maker("optimizer", part)
    is_adam = getattr(make, "func", None) in (Adam, AdamW)
    may_fuse = is_adam and all(map(_can_be_fused, [*model.parameters(), *loss_weights]))
    switches = {"fused": True} if fused and may_fuse and not part.keys() & set(_SWITCHES) else {}
    with targets.blaming("optimizer", part):
        _refuse_closure(getattr(make, "func", None))  # LBFGS would first complain of the two groups
        asks_for_model = next(iter(targets.parameters_of(make)), None) == "model"
        optimizer = make(model if asks_for_model else _weight_groups(model), **switches)
        _check_usable(optimizer)
        if loss_weights:
            optimizer.add_param_group({"params": list(loss_weights), "weight_decay": 0.0})
    for weight in set(model.parameters()) - set(weights_of(optimizer)):
        weight.requires_grad_(False)  # nothing would ever clear its gradient
    if is_adam and not optimizer.defaults["amsgrad"]:
        _allocate_adam_state(optimizer)
    return optimizer


def _can_be_fused(weight: Tensor) -> bool:
    """The fused kernels take real numbers, with no gaps between them in memory."""
    return weight.is_floating_point() and weight.stride() == torch.empty_like(weight, device="meta").stride()


def _weight_groups(model: nn.Module) -> list[dict[str, Any]]:
    """As in the paper's training, biases and transposed convolutions do not decay. Nor do norms' scales."""
    spared = {
        weight
        for layer in model.modules()
        for name, weight in layer.named_parameters(recurse=False)
        if weight.dim() < 2 or name == "bias" or isinstance(layer, _LAYERS_WITH_NO_DECAY)
    }
    # A checkpoint knows each weight by its place in these lists.
    return [
        {"params": [weight for weight in model.parameters() if weight not in spared]},
        {"params": [weight for weight in model.parameters() if weight in spared], "weight_decay": 0.0},
    ]


def _check_usable(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected a torch.optim.Optimizer, got {type(optimizer).__name__}")
    _refuse_closure(optimizer)
    if any(group.get("lr") is None for group in optimizer.param_groups):
        raise TypeError("it has no learning rate; each of its param_groups needs an `lr`")


def _refuse_closure(optimizer: Any) -> None:
    closure = hasattr(optimizer, "step") and inspect.signature(optimizer.step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise TypeError("its step() needs a closure, but flowtrain computes the loss only once in a step")


def _allocate_adam_state(optimizer: Optimizer) -> None:
    """Made now and only ever changed in place, so that no step allocates or moves it."""
    counts_on_device = optimizer.defaults["fused"] or optimizer.defaults["capturable"]
    for weight in weights_of(optimizer):
        if weight.requires_grad:
            device = weight.device if counts_on_device else "cpu"
            optimizer.state[weight] = {
                "step": torch.zeros((), dtype=torch.float32, device=device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }


def weights_of(optimizer: Optimizer) -> list[nn.Parameter]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def is_fused_adam(optimizer: Optimizer) -> bool:
    """It can skip a step on the device. Fused SGD cannot: a skipped first step leaves its momentum unset."""
    return type(optimizer) in (Adam, AdamW) and all(group["fused"] for group in optimizer.param_groups)


@dataclass
class ConditionalStep:
    """Steps the optimizer if a condition holds. Unless it is a fused Adam, the host waits to find out."""

    optimizer: Optimizer
    part: Part
    _is_checked: bool = False

    def __call__(self, condition: Tensor) -> None:
        if is_fused_adam(self.optimizer):
            vars(self.optimizer)["found_inf"] = (~condition).float()
            self.optimizer.step()
        elif condition:
            with targets.blaming("optimizer", self.part):
                self.optimizer.step()
                if not self._is_checked:  # now that it has a state, and not after the first epoch's work
                    as_plain_data(self.optimizer.state_dict(), "optimizer")
                    self._is_checked = True


def restore_state(optimizer: Optimizer, stored: dict[str, Any]) -> None:
    """Load a state_dict, so that the next step gives the same bits as it would have in the stored run."""
    switches = [{key: group[key] for key in _SWITCHES if key in group} for group in optimizer.param_groups]
    if "param_groups" in stored:
        pairs = zip(stored["param_groups"], switches, strict=True)
        stored = stored | {"param_groups": [group | own for group, own in pairs]}
    optimizer.load_state_dict(stored)
    # torch has just cast the state to its weight's type. It must keep its own, and take the weight's layout.
    for index, weight in enumerate(weights_of(optimizer)):
        state = optimizer.state.get(weight, {})
        for name, value in stored.get("state", {}).get(index, {}).items():
            if isinstance(value, str):
                state[name] = value
            elif isinstance(value, Tensor) and name in state and name != "step":
                like = weight if value.shape == weight.shape else state[name]
                state[name] = torch.empty_like(like, dtype=value.dtype).copy_(value)
