"""Call kernels/stencils_cpu.cpp. Each caller also has the same function in torch."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from flowtrain.ops.compiler import load_library
from flowtrain.paths import resource_dir

SOURCE_NAME = "stencils_cpu.cpp"
FIT_RADIUS = 3
SAME_FLOW = 0.1  # Squared differences in flow that are well under this count alike.


class _Maps(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("shape", ctypes.c_int64 * 4)]


@cache
def library() -> ctypes.CDLL:
    flags = f"-DFIT_RADIUS={FIT_RADIUS}", f"-DSAME_FLOW={SAME_FLOW}"
    return load_library(resource_dir("kernels") / SOURCE_NAME, *flags)


def filtered(maps: Tensor, taps: Sequence[float], stride: int) -> Tensor:
    shape = *maps.shape[:2], *(-(-side // stride) for side in maps.shape[2:])
    return _call("filter", [maps], shape, (ctypes.c_float * len(taps))(*taps), len(taps))


def enlarged(maps: Tensor, size: Sequence[int], factor: int) -> Tensor:
    size = [min(wanted, factor * side) for wanted, side in zip(size, maps.shape[2:], strict=True)]
    return _call("enlarge", [maps], (*maps.shape[:2], *size), factor)


def displaced(image: Tensor, flow: Tensor, is_cubic: bool) -> Tensor:
    _require_channels(flow, 2, image)
    return _call("warp", [image, flow], image.shape, int(is_cubic))


def mixed(flow: Tensor, logits: Tensor, distance: int, factor: int) -> Tensor:
    _require_channels(logits, 9 * factor**2, flow)
    batch, channels, height, width = flow.shape
    return _call("mix", [flow, logits], (batch, channels, factor * height, factor * width), distance, factor)


def fitted(flow: Tensor, logits: Tensor, settings: Tensor, dilation: int) -> Tensor:
    for maps, channels in ((flow, 2), (logits, (2 * FIT_RADIUS + 1) ** 2), (settings, 3)):
        _require_channels(maps, channels, flow)
    return _call("fit", [flow, logits, settings], flow.shape, dilation)


def expected_shift(cost: Tensor, radius: int, sharpness: float) -> Tensor:
    _require_channels(cost, (2 * radius + 1) ** 2, cost)
    return _call("expect", [cost], (len(cost), 2, *cost.shape[2:]), radius, ctypes.c_float(sharpness))


def peaks(volume: Tensor, radius: int, sharpness: float, offset: float) -> tuple[Tensor, Tensor, Tensor]:
    """The wide search's steps on a channels_last volume of cosines, which is discounted in place.

    Returns the best shift, each target's rival, and the sum of exp(sharpness * (score - offset)).
    """
    _require_channels(volume, (2 * radius + 1) ** 2, volume)
    pixels, ceiling = volume.permute(0, 2, 3, 1), 2.0  # A cosine and its bonus are each at most 1.
    assert pixels.is_contiguous()
    rival = _call("rivals", [pixels], (len(volume), 1, *volume.shape[2:]), radius)
    inputs, numbers = [pixels, pad((1 - rival) / 2, [radius] * 4)], map(ctypes.c_float, (sharpness, ceiling))
    found = _call("peaks", inputs, (len(volume), 3, *volume.shape[2:]), radius, *numbers)
    return found[:, :2], rival, found[:, 2:] * math.exp(sharpness * (ceiling - offset))


def dots(first: Tensor, second: Tensor, places: Tensor) -> Tensor:
    """`places` is (B, K, H, W), and each must be the number of a pixel in the whole batch of `second`."""
    _require_channels(second, first.shape[1], first)
    _require_channels(places, places.shape[1], first)
    return _call("dots", [first.permute(0, 2, 3, 1), second.permute(0, 2, 3, 1), places], places.shape)


def _require_channels(maps: Tensor, channels: int, like: Tensor) -> None:
    """A user may have swapped a layer, and the kernel would read beyond its result."""
    expected = (len(like), channels, *like.shape[2:])
    if maps.shape != expected:
        raise ValueError(f"expected maps of the shape {expected}, not {tuple(maps.shape)}")


def _call(name: str, inputs: list[Tensor], shape: Sequence[int], *settings: object) -> Tensor:
    tensors = [*(one.contiguous() for one in inputs), inputs[0].new_empty(shape)]
    maps = [ctypes.byref(_Maps(one.data_ptr(), tuple(one.shape))) for one in tensors]
    getattr(library(), f"stencil_{name}")(*maps, *settings, torch.get_num_threads())
    return tensors[-1]
