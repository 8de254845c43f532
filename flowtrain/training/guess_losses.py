"""Losses on a network's discrete guesses. A flow's error says little about a match that was not chosen."""

import math

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from flowtrain.data.pipeline.batch import Batch
from flowtrain.models.guesses import NO_MATCH, SHARPNESS, Choices, Scores
from flowtrain.ops.warp import sample, warp

_SAME_COLOUR = 0.08  # A pixel that differs more from its target is taken to be hidden there.
_SURPRISE = 0.25  # the weight of a unit of log probability, in pixels of the level
_EXACT = 0.05  # pixels of the level


def matching_loss(all_scores: list[Scores], batch: Batch) -> Tensor:
    """The cross-entropy of the true shift, or of no match where the pixel's target cannot be seen."""
    target = warp(torch.cat([batch.second, torch.ones_like(batch.valid)], 1), batch.flow)
    is_alike = (target[:, :3] - batch.first).abs().mean(1, keepdim=True) < _SAME_COLOUR
    total = batch.flow.new_zeros(())
    for level, volume in all_scores:
        flow, valid = _truth_at(level, volume, batch)
        side = math.isqrt(volume.shape[1])
        # No match has a logit of 0, and that is also what is read for a shift outside the window.
        logits = SHARPNESS * (volume.float().permute(0, 2, 3, 1) - NO_MATCH)
        places = flow.permute(0, 2, 3, 1).reshape(-1, 2, 1, 1) + side // 2
        of_truth = sample(logits.reshape(-1, 1, side, side), places).view_as(valid)
        visible = adaptive_avg_pool2d(is_alike * target[:, 3:], (volume.shape[2], volume.shape[3]))
        entropy = logits.exp().sum(3).log1p()[:, None] - visible * of_truth
        total = total + _weight(level) * (entropy * valid).mean()
    return total


def choice_loss(all_choices: list[Choices], batch: Batch) -> Tensor:
    """Minus the log of the probability of the candidates near the truth, plus the expected extra error.

    The first finds a good candidate however unlikely it is rated. The second makes a wrong jump costly.
    """
    total = batch.flow.new_zeros(())
    for level, candidates, logits in all_choices:
        flow, valid = _truth_at(level, logits, batch)
        errors = ((candidates - flow[:, :, None]).square().sum(1) + _EXACT**2).sqrt()
        least, logs = errors.amin(1, keepdim=True), logits.log_softmax(1)
        # By the ratio of errors, or no motion would do as well as a small one.
        surprise = -(logs - 2 * (errors / least).log()).logsumexp(1, keepdim=True)
        risk = (logs.exp() * (errors - least)).sum(1, keepdim=True)
        total = total + _weight(level) * ((_SURPRISE * surprise + risk) * valid).mean()
    return total


def _truth_at(level: int, like: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The flow and its mask at the centres of the level's pixels. A mean across an edge is no one's flow."""
    flow, valid = (
        interpolate(one, like.shape[2:], mode="nearest-exact") for one in (batch.flow, batch.valid)
    )
    return flow / 2**level, valid


def _weight(level: int) -> float:
    return 2.0**-level
