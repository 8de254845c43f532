"""Find each pixel's best match in a wide window, whatever the coarser levels have found.

A pyramid alone loses an object that moves further than its own size: at the levels that reach so far, the
object is too small to see.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from flowtrain.models import blocks
from flowtrain.models.far.layers import Pointwise
from flowtrain.models.guesses import NO_MATCH, SHARPNESS
from flowtrain.ops import routes, stencils_cpu
from flowtrain.ops.correlation import correlation
from flowtrain.ops.layers import concatenate, residual
from flowtrain.ops.precision import is_autocast, widened
from flowtrain.ops.stencils import neighbours, window_shifts
from flowtrain.ops.warp import pixel_grid


class Matches(NamedTuple):
    """Scores are cosines between descriptors, and shifts are in pixels of the level."""

    first: Tensor  # (B, D, h, w) descriptors
    second: Tensor
    shift: Tensor  # (B, 2, h, w): the best one
    rival: Tensor  # (B, 1, h, w): for each pixel of the second frame, the best score that any pixel gives it
    log_sum: Tensor  # (B, 1, h, w): the denominator of the softmax over a pixel's shifts, as a logarithm


class Describer(nn.Module):
    """Turns the encoder's features, which suit fine matching, into descriptors that tell places apart."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.entry = blocks.conv(inputs, width)
        self.context = blocks.conv(width, width, dilation=2)
        self.output = Pointwise(width, width)
        blocks.initialize(self)
        with torch.no_grad():
            next(self.context.parameters()).mul_(0.3)

    def forward(self, *maps: Tensor) -> Tensor:
        return blocks.rms_normalize(self.output(residual(self.context, self.entry(concatenate(*maps)))))


def search(first: Tensor, second: Tensor, radius: int, backend: str) -> tuple[Matches, Tensor]:
    """Also returns the cost volume: each shift's score, less half of its target's rival.

    Without that discount, a few targets would attract every pixel that has no true match.
    """
    if routes.uses_stencil_kernels(first, second) and not is_autocast(first):
        volume = correlation(first, second, radius, backend=backend, channels_last=True)
        shift, rival, odds = stencils_cpu.peaks(volume, radius, SHARPNESS, NO_MATCH)
        return Matches(first, second, shift, rival, odds.log1p()), volume
    backward = correlation(second.detach(), first.detach(), radius, backend=backend, channels_last=True)
    rival = backward.amax(1, keepdim=True)
    del backward
    # One more channel subtracts the rival inside the correlation, and keeps scores above the border's 0.
    query = concatenate(first / first.shape[1], torch.ones_like(rival))
    key = concatenate(second, (1 - rival) / 2)
    volume = correlation(query, key, radius, backend=backend, reduction="sum", channels_last=True)
    best, side = volume.permute(0, 2, 3, 1).argmax(3), 2 * radius + 1
    rival = widened(rival)
    shift = torch.stack([best % side, best // side], 1).to(rival.dtype) - radius
    odds = widened(volume.detach()).sub(NO_MATCH).mul_(SHARPNESS).exp_().sum(1, keepdim=True)
    return Matches(first, second, shift, rival, odds.log1p()), volume


def log_probability(matches: Matches, scores: Tensor, rivals: Tensor) -> Tensor:
    """It is low for a poor match, and also for a good one among many, as in a repeating pattern."""
    return SHARPNESS * (scores + (1 - rivals) / 2 - NO_MATCH) - matches.log_sum


@torch.no_grad()
def extended(matches: Matches, coarser: Tensor) -> Matches:
    """Also tries the shifts round the coarser level's best, whose window reaches twice as far."""
    height, width = matches.shift.shape[2:]
    centres = 2 * interpolate(coarser, scale_factor=2)[:, :, None, :height, :width]
    candidates = torch.cat(
        [matches.shift[:, :, None], centres + window_shifts(1, centres)[..., None, None]], 2
    )
    scores, rivals, inside = score(matches, candidates)
    best = ((scores - torch.maximum(rivals, scores) / 2) * inside).argmax(1, keepdim=True)
    return matches._replace(shift=candidates.gather(2, best[:, None].expand(-1, 2, -1, -1, -1))[:, :, 0])


def agreement(shift: Tensor) -> Tensor:
    """(B, 1, h, w): from 0 to 1, how well the neighbours' shifts agree with each pixel's."""
    others = torch.cat([neighbours(shift, 1), neighbours(shift, 2)], 2)
    return closeness(others, shift).mean(1, keepdim=True)


def closeness(candidates: Tensor, flow: Tensor, scale: float = 1.0) -> Tensor:
    """(B, K, h, w) from (B, 2, K, h, w): 1 where a candidate equals the flow, and 1/2 at `scale` from it."""
    du, dv = (candidates - flow[:, :, None]).unbind(1)
    return scale**2 / (du * du).addcmul_(dv, dv).add_(scale**2)


def score(matches: Matches, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For (B, 2, K, h, w) flows: the score, the target's rival, and 1 if the target is in the frame."""
    batch, channels, height, width = matches.first.shape
    x, y = (candidates + pixel_grid(height, width, candidates)[:, None]).nan_to_num().round().unbind(1)
    column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
    pair = torch.arange(batch, device=x.device)[:, None, None, None]
    places = (pair * height + row.long()) * width + column.long()
    is_inside = (column == x) & (row == y)
    return _dots(*matches[:2], places) / channels, matches.rival.flatten()[places], is_inside.to(x.dtype)


def _dots(first: Tensor, second: Tensor, places: Tensor) -> Tensor:
    """Each pixel's dot products with the (B, K, h, w) `places`, which count the pixels of the whole batch."""
    if routes.uses_stencil_kernels(first, second):
        return stencils_cpu.dots(first, second, places)
    batch, channels, height, width = first.shape
    first, second = (one.permute(0, 2, 3, 1).reshape(-1, channels) for one in (first, second))
    targets = second.index_select(0, places.permute(0, 2, 3, 1).flatten()).view(first.shape[0], -1, channels)
    products = torch.bmm(first[:, None], targets.transpose(1, 2)).view(batch, height, width, -1)
    return widened(products.permute(0, 3, 1, 2)).contiguous()
