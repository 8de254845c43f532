"""Run layers on a large map a band of rows at a time, so that their own buffers are never whole."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from flowtrain.ops.convolution import empty_map, is_traced

BAND_BYTES = 112 * 2**20


def band_count(like: Tensor, channels: int, reach: int) -> int:
    """For layers that hold so many channels at the size of `like`. 1 if backward or a compiler needs all."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or is_traced():
        return 1
    whole = like[:, :1].numel() * channels * like.element_size()
    return max(1, min(-(-whole // BAND_BYTES), like.shape[2] // (4 * reach)))


def in_bands(
    layers: Callable[[list[Tensor]], Sequence[Tensor]], inputs: list[Tensor], reach: int, count: int
) -> list[Tensor]:
    """`layers` keep the size, and each row of their results depends on `reach` rows to either side."""
    height, results = inputs[0].shape[2], list[Tensor]()
    for band in range(count):
        top, end = band * height // count, (band + 1) * height // count
        first = max(top - reach, 0)
        parts = layers([one[:, :, first : end + reach] for one in inputs])
        if not results:
            wholes = (part[:, :, :1].expand(-1, -1, height, -1) for part in parts)
            results = [empty_map(whole, whole.shape[1], whole.stride(1) == 1) for whole in wholes]
        for result, part in zip(results, parts, strict=True):
            result[:, :, top:end] = part[:, :, top - first : end - first]
        del parts, part
    return results
