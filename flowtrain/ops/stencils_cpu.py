"""Call kernels/stencils_cpu.cpp. stencils.py says what each function computes."""

import ctypes
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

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
