"""What to launch for the CUDA backend. Needs no GPU, so tests run the same plans on the CPU."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.ops.cuda_tiles import Direction, Division, Kernel, Pass, Tile, WindowedTile, divide_up
from flowtrain.ops.search import Search
from flowtrain.ops.sources import ELEMENT_TYPES

SOURCE_NAME = "correlation.cu"
Tiles = dict[Direction, tuple[Tile | WindowedTile, ...]]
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
TILES: Tiles = {
    "forward": (
        Tile(28, 6, 8, 2, 2, min_pixels=512),
        Tile(32, 4, 8, 1, 2, min_pixels=512),
        WindowedTile(32, 4, 16, 10, 2, min_pixels=512),
    ),
    "backward": (
        Tile(28, 6, 8, 2, 3, min_pixels=512),
        Tile(28, 6, 4, 1, 2, min_pixels=512),
        WindowedTile(64, 2, 32, 4, 4, min_pixels=512),
    ),
}


def kernels(dtype: torch.dtype) -> list[Kernel]:
    """Every kernel that a plan for `dtype` can name."""
    tiled = [tile.kernel(way, dtype) for way, tiles in TILES.items() for tile in tiles if tile.takes(dtype)]
    return [*(_general_kernel(direction, dtype) for direction in TILES), *tiled]


def plan(direction: Direction, tensors: Tensors, search: Search) -> Launch:
    features = tensors[1]  # an input in either direction
    assert features is not None
    vector_bytes = 4 * features.element_size()
    layouts = [None if one is None else (one.stride(), one.data_ptr() % vector_bytes == 0) for one in tensors]
    return plan_for_layouts(direction, features.dtype, features.shape, search, *layouts)


@lru_cache(maxsize=1024)  # planning takes longer than the launch
def plan_for_layouts(
    direction: Direction,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    search: Search,
    *layouts: _Layout | None,
) -> Launch:
    _, channels, height, width = shape
    search = search.with_least_dilation(height, width)
    gradients = sum(layout is not None for layout in layouts[3:])
    volume = 2 if direction == "forward" else 0
    fields, vectors, spans = [], set(), []
    for number, layout in enumerate(layouts):
        sizes = search.shifts if number == volume else channels, height, width
        fields += [*layout[0], _vectors(sizes, *layout)] if layout else [0] * 5
        if layout:
            vectors.add(fields[-1])
            spans.append(sum(size * stride for size, stride in zip(sizes, layout[0][1:], strict=True)))

    is_along_x, has_dense_rows = vectors == {_ALONG_X}, any(one[0][3] == 1 for one in layouts if one)
    job = Pass(direction, dtype, shape, search, gradients, is_along_x, has_dense_rows)
    # Offsets and positions within a sample must fit 32 bits, with room for a tile's overhang.
    can_tile = max(spans) < 2**32 and max(*shape[1:], 2 * search.shifts) < 2**30
    tile = next(
        (tile for tile in TILES[direction] if can_tile and tile.takes(dtype) and tile.suits(job)), None
    )
    kernel, grid, block_channels, window = tile.divide(job) if tile else _general_division(job)
    sizes_and_search = *shape, *search.radius, *search.dilation, search.divisor(channels)
    problem = np.array(
        [*sizes_and_search, block_channels, *fields, *[0] * (25 - len(fields)), *window], np.int64
    )
    return Launch(kernel, grid, problem.view(np.dtype((np.void, problem.nbytes))))


def _general_division(job: Pass) -> Division:
    batch, channels, height, width = job.shape
    if job.direction == "forward":
        threads_a_pixel = job.search.sides[0] * divide_up(job.search.sides[1], _SHIFT_BLOCK) * _SLICES
    else:
        threads_a_pixel = divide_up(channels, _CHANNEL_BLOCK) * job.gradients
    grid = divide_up(batch * height * width * threads_a_pixel, _GENERAL_THREADS)
    return Division(_general_kernel(job.direction, job.dtype), min(grid, _MAX_GRID))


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
