"""Masked multi-scale losses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from flowtrain.data.pipeline.batch import Batch
from flowtrain.errors import require, require_choice
from flowtrain.models.base import resize
from flowtrain.models.guesses import Flows
from flowtrain.training.guess_losses import choice_loss, matching_loss


@dataclass
class LossConfig:
    """The defaults are those of PWC-Net's FlyingChairs stage."""

    # l2: sqrt(du^2 + dv^2 + epsilon); robust: (|du| + |dv| + epsilon) ** exponent
    name: str = "l2"
    epsilon: float = 0.01
    exponent: float = 0.4
    flow_unit: float = 20.0  # du and dv are in units of this many pixels
    # By pyramid level, from 0 (full size) up. The last also serves any coarser level.
    level_weights: list[float] = field(default_factory=lambda: [0, 0, 0.005, 0.01, 0.02, 0.08, 0.32])
    reduction: str = "sum"  # over a level's valid pixels; pairs are always averaged
    enlarge: int = 1  # each level's flow is enlarged by this factor before it is scored
    full_size_weight: float = 0.0  # of a robust term on the finest flow, enlarged to the frames' size
    # For a network that reports its guesses, as pwcnet_far does.
    matching_weight: float = 5.0
    choice_weight: float = 32.0

    def __post_init__(self) -> None:
        require_choice("loss.name", self.name, ("l2", "robust"))
        require_choice("loss.reduction", self.reduction, ("sum", "mean"))
        # At an epsilon of 0 an exact match has no finite gradient.
        for key in ("epsilon", "exponent", "flow_unit"):
            require(getattr(self, key) > 0, f"loss.{key}", "above 0", getattr(self, key))
        require(1 <= self.enlarge <= 64, "loss.enlarge", "from 1 to 64", self.enlarge)
        for key in ("full_size_weight", "matching_weight", "choice_weight"):
            require(getattr(self, key) >= 0, f"loss.{key}", "0 or more", getattr(self, key))
        weights = self.level_weights
        require(any(weights) and min(weights) >= 0, "loss.level_weights", "0 or more, not all 0", weights)

    def weight(self, level: int) -> float:
        return self.level_weights[min(level, len(self.level_weights) - 1)]


class MultiscaleLoss:
    """`levels` has each flow's pyramid level; None goes by their sizes. `settings` make a LossConfig."""

    def __init__(self, levels: list[int] | None = None, **settings: Any) -> None:
        self.levels, self.config = levels, LossConfig(**settings)
        expected, weights = f"above 0 for one of this model's levels, {levels}", self.config.level_weights
        require(not levels or any(map(self.config.weight, levels)), "loss.level_weights", expected, weights)

    def __call__(self, flows: list[Tensor], batch: Batch) -> Tensor:
        total = multiscale_loss(flows, self.levels, batch.flow, batch.valid, self.config)
        if isinstance(flows, Flows):
            total = total + self.config.matching_weight * matching_loss(flows.scores, batch)
            total = total + self.config.choice_weight * choice_loss(flows.choices, batch)
        return total


def multiscale_loss(
    flows: list[Tensor], levels: list[int] | None, target: Tensor, valid: Tensor, config: LossConfig
) -> Tensor:
    """`flows` and `target` are in full-size pixels; `valid` is (B, 1, H, W)."""
    target = target * valid
    total = target.new_zeros(())
    for weight, penalty_name, flow in _terms(flows, levels, (target.shape[2], target.shape[3]), config):
        level_target, level_valid = _shrink_target(target, valid, flow)
        penalty = _penalty(penalty_name, (flow - level_target) / config.flow_unit, config) * level_valid
        per_pair = penalty.sum((1, 2, 3))
        if config.reduction == "mean":
            # Within each pair, so that the loss does not depend on how a batch is split.
            per_pair = per_pair / level_valid.sum((1, 2, 3)).clamp(min=1)
        total = total + weight * per_pair.mean()
    return total


def _terms(
    flows: list[Tensor], levels: list[int] | None, full_size: tuple[int, int], config: LossConfig
) -> Iterator[tuple[float, str, Tensor]]:
    """Yield the weight, the name of the penalty and the flow of each term of the loss."""
    weigh = config.weight
    if levels is None:
        levels = [_level_by_size(flow, full_size) for flow in flows]
        weigh = partial(_weight_with_prediction, config, levels[-1])
    for flow, level in zip(flows, levels, strict=True):
        if weight := weigh(level):
            factor = min(config.enlarge, 2**level)
            yield weight, config.name, resize(flow, (flow.shape[2] * factor, flow.shape[3] * factor))
    if config.full_size_weight:
        yield config.full_size_weight, "robust", resize(flows[-1], full_size)


def _level_by_size(flow: Tensor, full_size: tuple[int, int]) -> int:
    """The level whose stride is nearest to the flow's."""
    return max(0, round(math.log2(full_size[0] * full_size[1] / (flow.shape[2] * flow.shape[3])) / 2))


def _weight_with_prediction(config: LossConfig, finest: int, level: int) -> float:
    """The weights were chosen for our networks, and must not leave another's last flow untrained.

    So that flow counts as much as one at the nearest level that has a weight.
    """
    if level != finest or config.weight(level) or config.full_size_weight:
        return config.weight(level)
    weighted = [one for one, weight in enumerate(config.level_weights) if weight]
    nearest = sorted((abs(one - level), one) for one in weighted)[0][1]
    return config.weight(nearest) * (4.0 ** (level - nearest) if config.reduction == "sum" else 1.0)


def _shrink_target(target: Tensor, valid: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of the valid flow under each pixel of `like`, and a mask of the pixels that have any.

    `target` is already zero where it is not valid.
    """
    size = like.shape[2], like.shape[3]
    if target.shape[2:] == size:
        return target, valid
    coverage = adaptive_avg_pool2d(valid, size)
    return adaptive_avg_pool2d(target, size) / coverage.clamp(min=1e-9), (coverage > 0).to(valid.dtype)


def _penalty(name: str, error: Tensor, config: LossConfig) -> Tensor:
    if name == "l2":
        return ((error * error).sum(1, keepdim=True) + config.epsilon).sqrt()
    return (error.abs().sum(1, keepdim=True) + config.epsilon) ** config.exponent
