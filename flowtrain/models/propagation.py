"""Weighted means of neighbouring flow vectors. They can keep edges sharp, and keep a uniform flow exact."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pixel_shuffle

from flowtrain.ops.precision import widened
from flowtrain.ops.stencils import neighbours

NEIGHBOURS = 9


def propagate(flow: Tensor, logits: Tensor, distance: int) -> Tensor:
    """Let each pixel take its flow from a 3x3 grid of neighbours, by (B, 9, H, W) logits."""
    return (neighbours(flow, distance) * logits[:, None].softmax(2)).sum(2)


def convex_upsample(flow: Tensor, logits: Tensor, factor: int) -> Tensor:
    """Each fine pixel mixes the 3x3 coarse vectors round it, by (B, 9 * factor**2, H, W) logits."""
    weights = widened(logits).contiguous().unflatten(1, (1, NEIGHBOURS, factor * factor)).softmax(2)
    return pixel_shuffle((neighbours(flow, 1)[:, :, :, None] * weights).sum(2).flatten(1, 2), factor)


def inpaint(flow: Tensor, confidence: Tensor) -> Tensor:
    """Where the (B, 1, H, W) `confidence` is under 1, blends in the nearest confident flow, however far."""
    if min(confidence.shape[2:]) < 2:
        return flow
    weights = confidence + 1e-6
    sums = avg_pool2d(torch.cat([flow * weights, weights], 1), 2, ceil_mode=True, count_include_pad=False)
    coarse = inpaint(sums[:, :2] / sums[:, 2:], (2 * sums[:, 2:]).clamp(max=1))
    return interpolate(coarse, confidence.shape[2:], mode="bilinear").lerp(flow, confidence)


def upsampling_head(inputs: int, factor: int) -> nn.Conv2d:
    """The layer that predicts `convex_upsample`'s logits. It starts close to bilinear upsampling."""
    fine = (torch.arange(factor) - (factor - 1) / 2) / factor
    along_one_axis = -2.5 * (torch.arange(-1, 2)[:, None] - fine) ** 2
    head = nn.Conv2d(inputs, NEIGHBOURS * factor**2, 1)
    nn.init.zeros_(head.weight)
    head.bias = nn.Parameter((along_one_axis[:, None, :, None] + along_one_axis[None, :, None, :]).flatten())
    return head
