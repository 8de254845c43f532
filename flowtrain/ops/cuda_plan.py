"""What to launch for the CUDA backend. Needs no GPU, so tests run the same plans on the CPU."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.ops.cuda_tiles import (
    HALO,
    Gpu,
    Grid,
    Kernel,
    StreamedBackward,
    StreamedForward,
    Tile,
    TiledBackward,
    TiledForward,
    divide_up,
)
from flowtrain.ops.sources import ELEMENT_TYPES

SOURCE_NAME = "correlation.cu"
Direction = Literal["forward", "backward"]
Tensors = tuple[Tensor | None, ...]  # a kernel's, in its order; None for a gradient that is not needed
_Layout = tuple[tuple[int, ...], bool]  # strides, and whether the address suits a vector of four

# The kernels' constants of the same names.
_GENERAL_THREADS, _SHIFT_BLOCK, _SLICES, _CHANNEL_BLOCK = 256, 9, 8, 4
_NO_VECTORS, _ALONG_X, _ALONG_CHANNELS = range(3)

_MAX_GRID = 2**20  # the general kernels loop over what one grid does not cover


class Launch(NamedTuple):
    """The kernel's arguments are its tensors' addresses, and then `problem`."""

    kernel: Kernel
    grid: int
    problem: NDArray[np.void]  # one element, which CuPy passes by value


# A pass takes the first tile that suits it, or else the general kernel. The batch size plays no part in the
# choice, so that a sample's bits do not depend on it. scripts/tune_tiles.py times the alternatives.
TILES: dict[Direction, tuple[Tile, ...]] = {
    "forward": (
        StreamedForward(28, 6, 8, 4, 1, 2, min_pixels=512),
        TiledForward(32, 4, 8, 2, min_pixels=512),
    ),
    "backward": (
        StreamedBackward(56, 6, 8, 4, 4, 0, 1, min_pixels=2048),
        StreamedBackward(28, 6, 8, 4, 4, 0, 2, min_pixels=512),
        TiledBackward(28, 6, 4, 2, min_pixels=512),
    ),
}


def kernels(dtype: torch.dtype, gpu: Gpu) -> list[Kernel]:
    """Every kernel that a plan for `dtype` can name."""
    tiled = [tile.kernel(dtype) for tiles in TILES.values() for tile in tiles if tile.takes(dtype, gpu)]
    return [*(_general_kernel(direction, dtype) for direction in TILES), *tiled]


def plan(direction: Direction, tensors: Tensors, radius: int, dilation: int, gpu: Gpu) -> Launch:
    features = tensors[1]  # an input in either direction
    assert features is not None
    vector_bytes = 4 * features.element_size()
    layouts = [None if one is None else (one.stride(), one.data_ptr() % vector_bytes == 0) for one in tensors]
    return plan_for_layouts(direction, features.dtype, features.shape, radius, dilation, gpu, *layouts)


@lru_cache(maxsize=1024)  # planning takes longer than the launch
def plan_for_layouts(
    direction: Direction,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    radius: int,
    dilation: int,
    gpu: Gpu,
    *layouts: _Layout | None,
) -> Launch:
    batch, channels, height, width = shape
    side, gradients = 2 * radius + 1, sum(layout is not None for layout in layouts[3:])
    volume = 2 if direction == "forward" else 0
    fields, vectors, spans = [], set(), []
    for number, layout in enumerate(layouts):
        sizes = side * side if number == volume else channels, height, width
        fields += [*layout[0], _vectors(sizes, *layout)] if layout else [0] * 5
        if layout:
            vectors.add(fields[-1])
            spans.append(sum(size * stride for size, stride in zip(sizes, layout[0][1:], strict=True)))

    # Offsets and positions within a sample must fit 32 bits, with room for a tile's overhang.
    can_tile = radius <= HALO and dilation == 1 and max(spans) < 2**32 and max(shape[1:]) < 2**30
    can_stream = vectors == {_ALONG_X} and radius == HALO
    for tile in TILES[direction] if can_tile else ():
        if (
            tile.takes(dtype, gpu)
            and (can_stream or not tile.is_streamed)
            and height * width >= tile.min_pixels
        ):
            kernel, grid = tile.kernel(dtype), tile.grid(shape, gradients, gpu)
            break
    else:
        kernel = _general_kernel(direction, dtype)
        if direction == "forward":
            threads_a_pixel = side * divide_up(side, _SHIFT_BLOCK) * _SLICES
        else:
            threads_a_pixel = divide_up(channels, _CHANNEL_BLOCK) * gradients
        grid = Grid(min(divide_up(batch * height * width * threads_a_pixel, _GENERAL_THREADS), _MAX_GRID))
    problem = np.array(
        [*shape, radius, dilation, grid.block_size, *fields, *[0] * (25 - len(fields))], np.int64
    )
    return Launch(kernel, grid.blocks, problem.view(np.dtype((np.void, problem.nbytes))))


def _general_kernel(direction: Direction, dtype: torch.dtype) -> Kernel:
    sums = _SHIFT_BLOCK * _SLICES * (_GENERAL_THREADS // _SLICES + 4) if direction == "forward" else 0
    name = f"general_{direction}<{ELEMENT_TYPES[dtype]}>"
    return Kernel(name, _GENERAL_THREADS, sums * max(4, dtype.itemsize))


def _vectors(sizes: tuple[int, int, int], strides: tuple[int, ...], is_aligned: bool) -> int:
    """The axis along which every run of four values is one aligned vector, if there is one."""
    channels, _, width = sizes
    batch_stride, channel_stride, y_stride, x_stride = strides
    if is_aligned and x_stride == 1 and (width | batch_stride | channel_stride | y_stride) % 4 == 0:
        return _ALONG_X
    if is_aligned and channel_stride == 1 and (channels | batch_stride | y_stride | x_stride) % 4 == 0:
        return _ALONG_CHANNELS
    return _NO_VECTORS
