"""Adam, AdamW and SOAP."""

import logging
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from flowtrain.errors import require, require_choice
from flowtrain.training.optim.soap import Soap

_MUCH_STATE_BYTES = 500e6
log = logging.getLogger(__name__)


@dataclass
class OptimizerConfig:
    name: str = "adam"  # adam adds the decay to the gradient; the others apply it to the weights
    lr: float = 1e-4  # the schedule's highest rate
    betas: list[float] = field(default_factory=lambda: [0.9, 0.999])
    weight_decay: float = 4e-4
    clip_norm: float | None = None  # of all gradients together

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, ("adam", "adamw", "soap"))
        for key in ("lr", "weight_decay"):
            require(0 <= getattr(self, key) <= 1e6, f"optimizer.{key}", "from 0 to 1e6", getattr(self, key))
        in_range = len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas)
        require(in_range, "optimizer.betas", "two numbers, from 0 to under 1", self.betas)
        clip = self.clip_norm
        require(clip is None or clip > 0, "optimizer.clip_norm", "above 0, or null for no clipping", clip)


def build_optimizer(model: nn.Module, config: OptimizerConfig, fused: bool) -> torch.optim.Optimizer:
    """As in the paper's training, biases and transposed convolutions do not decay."""
    decayed = [layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    exempt = [weight for weight in model.parameters() if not any(weight is other for other in decayed)]
    groups = [
        {"params": decayed, "weight_decay": config.weight_decay},
        {"params": exempt, "weight_decay": 0.0},
    ]
    if config.name == "soap":
        if (size := Soap.matrix_bytes(model.parameters())) > _MUCH_STATE_BYTES:
            log.warning(
                "optimizer=soap keeps %.1f GB for this network, in memory and in each checkpoint; "
                "it suits the small ones",
                size / 1e9,
            )
        return Soap(groups, config.lr, (config.betas[0], config.betas[1]))
    kind = torch.optim.Adam if config.name == "adam" else torch.optim.AdamW
    optimizer = kind(groups, lr=config.lr, betas=(config.betas[0], config.betas[1]), fused=fused or None)
    # Made now and only ever changed in place, so that no step allocates or moves it.
    for weight in model.parameters():
        optimizer.state[weight] = {
            "step": torch.zeros((), dtype=torch.float32, device=weight.device if fused else "cpu"),
            "exp_avg": torch.zeros_like(weight),
            "exp_avg_sq": torch.zeros_like(weight),
        }
    return optimizer


def step_if(optimizer: torch.optim.Optimizer, condition: Tensor) -> None:
    """A fused optimizer reads `condition` on the device. With any other, the host has to wait for it."""
    if optimizer.defaults["fused"]:
        vars(optimizer)["found_inf"] = (~condition).float()
        optimizer.step()
    elif condition:
        optimizer.step()


def restore_state(optimizer: torch.optim.Optimizer, stored: dict[int, dict[str, Tensor]]) -> None:
    """Copy a state_dict's "state" in place. Its "param_groups" are not needed: the config gives those."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    for index, state in stored.items():
        for name, tensor in optimizer.state[weights[index]].items():
            tensor.copy_(state[name])
