"""Learned weighted means of neighbouring flow vectors. They keep edges sharp, and any uniform flow exact."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad, pixel_shuffle, unfold

NEIGHBOURS = 9


def propagate(flow: Tensor, logits: Tensor, distance: int) -> Tensor:
    """Let each pixel take its flow from a 3x3 grid of neighbours, by (B, 9, H, W) logits."""
    return (_neighbours(flow, distance) * logits[:, None].softmax(2)).sum(2)


def upsample(flow: Tensor, logits: Tensor, factor: int) -> Tensor:
    """Each fine pixel mixes the 3x3 coarse vectors round it, by (B, 9 * factor**2, H, W) logits."""
    weights = logits.contiguous().unflatten(1, (1, NEIGHBOURS, factor * factor)).softmax(2)
    return pixel_shuffle((_neighbours(flow, 1)[:, :, :, None] * weights).sum(2).flatten(1, 2), factor)


def fill_in(flow: Tensor, trust: Tensor) -> Tensor:
    """Where `trust`, (B, 1, H, W), is under 1, lean on the nearest trusted flow, however far off it is."""
    if min(trust.shape[2:]) < 2:
        return flow
    weights = trust + 1e-6
    sums = avg_pool2d(torch.cat([flow * weights, weights], 1), 2, ceil_mode=True, count_include_pad=False)
    coarse = fill_in(sums[:, :2] / sums[:, 2:], (2 * sums[:, 2:]).clamp(max=1))
    return interpolate(coarse, trust.shape[2:], mode="bilinear").lerp(flow, trust)


def smooth_upsampling_logits(factor: int) -> Tensor:
    """Logits with which `upsample` is close to bilinear."""
    fine = (torch.arange(factor) - (factor - 1) / 2) / factor
    along_one_axis = -2.5 * (torch.arange(-1, 2)[:, None] - fine) ** 2
    return (along_one_axis[:, None, :, None] + along_one_axis[None, :, None, :]).flatten()


def _neighbours(flow: Tensor, distance: int) -> Tensor:
    """(B, 2, 9, H, W)"""
    columns = unfold(pad(flow, [distance] * 4, mode="replicate"), 3, dilation=distance)
    return columns.view(flow.shape[0], 2, NEIGHBOURS, *flow.shape[2:])
