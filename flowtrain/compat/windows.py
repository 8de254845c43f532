"""Compare windows of pixels, as FlowNet's paper defines the correlation.

The cost of two windows is the sum of their pixels' costs, so the fast op does all the multiplying.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from flowtrain.ops.arguments import check_maps
from flowtrain.ops.correlation import correlation
from flowtrain.ops.search import Pair


def correlate_windows(
    first: Tensor,
    second: Tensor,
    radius: Pair,
    shift_step: Pair,
    kernel_size: Pair,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    reduction: str,
    padding_name: str,
) -> Tensor:
    """A contiguous (B, shifts, h, w). The windows lie as a convolution's do, and negative padding crops.

    `padding_name` is what the user's layer calls its padding, for an error message.
    """
    if kernel_size[0] == 1 and kernel_size[1] == 1 and padding[0] == 0 and padding[1] == 0:
        return correlation(first, second, radius, shift_step, stride=stride, reduction=reduction)
    check_maps(first, second)
    _check_fit(first, kernel_size, padding, dilation, padding_name)
    # The windows read only every so many rows and columns.
    rows = math.gcd(math.gcd(stride[0], padding[0]), dilation[0] if kernel_size[0] > 1 else 0)
    columns = math.gcd(math.gcd(stride[1], padding[1]), dilation[1] if kernel_size[1] > 1 else 0)
    pixels = correlation(first, second, radius, shift_step, stride=(rows, columns), reduction=reduction)
    left, top = padding[1] // columns, padding[0] // rows
    costs = pad(pixels if pixels.dtype == torch.float64 else pixels.float(), [left, left, top, top])
    costs = _sum_windows(costs, 2, kernel_size[0], dilation[0] // rows)[:, :, :: stride[0] // rows]
    costs = _sum_windows(costs, 3, kernel_size[1], dilation[1] // columns)[:, :, :, :: stride[1] // columns]
    if reduction == "mean":
        costs = costs / (kernel_size[0] * kernel_size[1])
    return costs.to(pixels.dtype).contiguous()


def _sum_windows(costs: Tensor, axis: int, size: int, dilation: int) -> Tensor:
    count = costs.size(axis) - (size - 1) * dilation
    total = costs.narrow(axis, 0, count)
    for index in range(1, size):
        total = total + costs.narrow(axis, index * dilation, count)
    return total


def _check_fit(first: Tensor, kernel_size: Pair, padding: Pair, dilation: Pair, padding_name: str) -> None:
    height = (kernel_size[0] - 1) * dilation[0] + 1 - 2 * padding[0]
    width = (kernel_size[1] - 1) * dilation[1] + 1 - 2 * padding[1]
    if not torch.jit.is_tracing() and (first.size(2) < height or first.size(3) < width):
        raise ValueError(
            f"correlation has no room for one window: it needs a larger {padding_name}, or inputs of "
            f"at least {max(height, 1)}x{max(width, 1)} pixels, not {first.size(2)}x{first.size(3)}"
        )
