"""The loss of loss=unlabelled, after UFlow (Jonschkowski et al., ECCV 2020). It enters as a user's own."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import avg_pool2d

from flowtrain.data.pipeline.batch import Batch
from flowtrain.errors import require
from flowtrain.models.base import resize
from flowtrain.models.calling import flows_of
from flowtrain.ops.census import census_distance
from flowtrain.ops.occlusion import occluded
from flowtrain.training.losses import LossConfig, multiscale_loss
from flowtrain.training.unlabelled.exercises import exercise

_SOFT_EPE = LossConfig("robust", 0.05, 0.7, 1, [1, 0.5, 0.25, 0.125, 0.0625], "mean")
_CENSUS_SIGNS = 49  # UFlow counts the unequal ones in a 7x7 window, and its weights are for that scale.
_CENSUS_EXPONENT = 0.4
_LEAST_VISIBLE = 0.05  # A pair with hardly any visible pixels must not weigh as much as the others.
_SMOOTHED_STRIDE = 4
_SIDE_MULTIPLE = 32  # Many networks need that of their input.


class UnlabelledLoss(nn.Module):
    """docs/unlabelled.md explains the terms. Their weights are relative to the census term's."""

    def __init__(
        self,
        smoothness: float = 10.0,
        edge_sharpness: float = 20.0,
        self_supervision: float = 1.0,
        inner_share: float = 0.7,
        anchor: float = 0.0,
        level_weights: Sequence[float] = tuple(_SOFT_EPE.level_weights),
    ) -> None:
        super().__init__()
        self.smoothness, self.edge_sharpness, self.anchor = smoothness, edge_sharpness, anchor
        self.self_supervision, self.inner_share = self_supervision, inner_share
        for key in ("smoothness", "edge_sharpness", "self_supervision", "anchor"):
            require(getattr(self, key) >= 0, f"loss.{key}", "0 or more", getattr(self, key))
        require(0 < inner_share <= 1, "loss.inner_share", "above 0 and at most 1", inner_share)
        self._of_exercise = replace(_SOFT_EPE, level_weights=list(level_weights))
        self._first_weights: dict[str, Tensor] = {}  # the network's, copied in the run's first step

    def forward(self, flows: list[Tensor], batch: Batch, model: nn.Module) -> Tensor:
        first, second, size = batch.first, batch.second, (batch.first.shape[2], batch.first.shape[3])
        flow = resize(flows[-1].float(), size)
        # The mask has no gradient, or the network would learn to call every hard pixel hidden.
        with torch.no_grad():
            hidden = occluded(flow, resize(flows_of(model, model, second, first)[-1], size)).float()
        total = census_loss(first, second, flow, 1 - hidden)
        total = total + self.smoothness * smoothness_loss(first, flow, self.edge_sharpness)
        if self.self_supervision:
            harder = exercise(Batch(first, second, flow.detach(), 1 - hidden), *map(self._inner, size))
            answers = flows_of(model, model, harder.first, harder.second)
            error = multiscale_loss(answers, None, harder.flow, harder.valid, self._of_exercise)
            total = total + self.self_supervision * error
        if self.anchor:  # The frames say nothing of hidden pixels, so their flow would drift.
            at_first = resize(self._flow_of_first_weights(model, first, second), size)
            for pair, mask in enumerate(hidden.split(1)):
                own = [one[pair, None] for one in flows]
                error = multiscale_loss(own, None, at_first[pair, None], mask, _SOFT_EPE)
                total = total + self.anchor * mask.mean() * error / len(hidden)
        return total

    def get_extra_state(self) -> dict[str, Tensor]:
        return self._first_weights

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self._first_weights = state

    @torch.no_grad()
    def _flow_of_first_weights(self, model: nn.Module, first: Tensor, second: Tensor) -> Tensor:
        weights = self._first_weights or {name: one.clone() for name, one in model.named_parameters()}
        # A checkpoint gives them back on the CPU and in another layout, which could round differently.
        weights = {name: one.to(first.device).contiguous() for name, one in weights.items()}
        self._first_weights = weights
        return flows_of(model, lambda *frames: functional_call(model, weights, frames), first, second)[-1]

    def _inner(self, side: int) -> int:
        return min(side, _SIDE_MULTIPLE * max(1, round(self.inner_share * side / _SIDE_MULTIPLE)))


def census_loss(first: Tensor, second: Tensor, flow: Tensor, visible: Tensor) -> Tensor:
    penalty = (_CENSUS_SIGNS * census_distance(first, second, flow) + 0.01) ** _CENSUS_EXPONENT
    return ((penalty * visible).mean((1, 2, 3)) / (visible.mean((1, 2, 3)) + _LEAST_VISIBLE)).mean()


def smoothness_loss(frame: Tensor, flow: Tensor, edge_sharpness: float) -> Tensor:
    """The flow's second differences, where the frame has no edge. A zoom or a turn then costs nothing."""
    frame, flow = avg_pool2d(frame, _SMOOTHED_STRIDE), avg_pool2d(flow, _SMOOTHED_STRIDE) / _SMOOTHED_STRIDE
    total = flow.new_zeros(())
    for axis in (axis for axis in (2, 3) if frame.shape[axis] > 2):
        count = frame.shape[axis] - 2
        edges = (frame.narrow(axis, 2, count) - frame.narrow(axis, 0, count)).abs().mean(1, keepdim=True)
        bends = (flow.diff(2, axis).square() + 1e-6).sqrt()
        total = total + (torch.exp(-edge_sharpness * edges) * bends).mean() / 2
    return total
