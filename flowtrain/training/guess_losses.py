"""Losses on a network's discrete guesses. A flow's error says little about a match that was not chosen."""

import math

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from flowtrain.data.pipeline.batch import Batch
from flowtrain.models.guesses import Choices, Scores
from flowtrain.ops.precision import widened
from flowtrain.ops.warp import sample, warp

_SHARPNESS = 14.0  # turns cosines into logits
_SAME_COLOUR = 0.08  # A pixel that differs more from its target is taken to be hidden there.
_EXACT = 0.05  # pixels of the level


def matching_loss(all_scores: list[Scores], batch: Batch) -> Tensor:
    """The cross-entropy of the true shift, where it lies in the window and its target can be seen."""
    target = warp(torch.cat([batch.second, torch.ones_like(batch.valid)], 1), batch.flow)
    is_alike = (target[:, :3] - batch.first).abs().mean(1, keepdim=True) < _SAME_COLOUR
    visible = is_alike * target[:, 3:]
    total = batch.flow.new_zeros(())
    for level, volume in all_scores:
        flow, valid = _truth_at(level, volume, batch)
        side = math.isqrt(volume.shape[1])
        logs = (_SHARPNESS * widened(volume).float().permute(0, 2, 3, 1)).log_softmax(3)
        places = flow.permute(0, 2, 3, 1).reshape(-1, 2, 1, 1) + side // 2
        of_truth = sample(logs.reshape(-1, 1, side, side), places).view_as(valid)
        weights = valid * adaptive_avg_pool2d(visible, (volume.shape[2], volume.shape[3]))
        total = total - _weight(level) * (of_truth * weights).mean()
    return total


def choice_loss(all_choices: list[Choices], batch: Batch) -> Tensor:
    """Minus the log of the probability that is given to the candidates near the truth."""
    total = batch.flow.new_zeros(())
    for level, candidates, logits in all_choices:
        flow, valid = _truth_at(level, logits, batch)
        # By the ratio of errors, or no motion would do as well as a small one.
        errors = ((candidates - flow[:, :, None]).square().sum(1) + _EXACT**2).log()
        regrets = errors - errors.amin(1, keepdim=True)
        total = total - _weight(level) * ((logits.log_softmax(1) - regrets).logsumexp(1, True) * valid).mean()
    return total


def _truth_at(level: int, like: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The flow and its mask at the centres of the level's pixels. A mean across an edge is no one's flow."""
    flow, valid = (
        interpolate(one, like.shape[2:], mode="nearest-exact") for one in (batch.flow, batch.valid)
    )
    return flow / 2**level, valid


def _weight(level: int) -> float:
    return 2.0**-level
