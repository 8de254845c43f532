"""SOAP (Vyas et al., 2024): AdamW in the eigenbasis of each layer's gradient covariance.

A layer of K filters with N numbers each keeps a KxK and an NxN basis, so this suits small networks.
"""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

_SIDES = ("rows", "columns")
_EPSILON = 1e-8
_MUCH_STATE_BYTES = 500e6
log = logging.getLogger(__name__)


class Soap(torch.optim.Optimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 4e-3,
        betas: Sequence[float] = (0.9, 0.99),
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": tuple(betas), "weight_decay": weight_decay})
        weights = [one for group in self.param_groups for one in group["params"] if one.requires_grad]
        layers = [_as_matrix(weight) for weight in weights if weight.dim() > 1]
        size = sum(2 * side**2 * layer.element_size() for layer in layers for side in layer.shape)
        if size > _MUCH_STATE_BYTES:
            log.warning(
                "optimizer=soap keeps %.1f GB for this network, in memory and in each checkpoint; "
                "it suits the small ones",
                size / 1e9,
            )
        self.state.update({weight: _first_state(weight) for weight in weights})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    if weight not in self.state:  # it was frozen at first
                        self.state[weight] = _first_state(weight)
                    change = _direction(_as_matrix(weight.grad), self.state[weight], *group["betas"])
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(change.reshape(weight.shape), alpha=group["lr"])


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor) if tensor.dim() else 1, -1)


def _first_state(weight: Tensor) -> dict[str, Tensor]:
    shape = _as_matrix(weight).shape
    state = {
        "step": torch.zeros(()),
        "exp_avg": weight.new_zeros(shape),
        "exp_avg_sq": weight.new_zeros(shape),
    }
    for side, size in zip(_SIDES, shape, strict=True) if weight.dim() > 1 else ():
        state |= {f"{side}_{part}": weight.new_zeros(size, size) for part in ("covariance", "basis")}
    return state


def _direction(gradient: Tensor, state: dict[str, Tensor], momentum: float, memory: float) -> Tensor:
    step, has_bases = int(state["step"].add_(1)), "rows_basis" in state
    mean = state["exp_avg"].lerp_(gradient, 1 - momentum)
    if has_bases:
        for side, part in zip(_SIDES, (gradient, gradient.T), strict=True):
            state[f"{side}_covariance"].addmm_(part, part.T, beta=memory, alpha=1 - memory)
        if step == 1 or step % (5 if step < 50 else 40) == 0:
            _renew_bases(state, is_first=step == 1)
        gradient, mean = state["rows_basis"].T @ torch.stack([gradient, mean]) @ state["columns_basis"]
    spread = (state["exp_avg_sq"].lerp_(gradient * gradient, 1 - memory) / (1 - memory**step)).sqrt_()
    change = mean / (1 - momentum**step) / spread.add_(_EPSILON)
    return state["rows_basis"] @ change @ state["columns_basis"].T if has_bases else change


def _renew_bases(state: dict[str, Tensor], is_first: bool) -> None:
    """After the first, one round of power iteration keeps up with the covariance."""
    for dimension, side in enumerate(_SIDES):
        covariance, basis = state[f"{side}_covariance"], state[f"{side}_basis"]
        if is_first:
            basis.copy_(torch.linalg.eigh(covariance.double()).eigenvectors.flip(1))
            continue
        pulled = covariance @ basis
        order = (pulled * basis).sum(0).argsort(descending=True, stable=True)
        state["exp_avg_sq"].copy_(state["exp_avg_sq"].index_select(dimension, order))
        basis.copy_(torch.linalg.qr(pulled[:, order]).Q)
