"""What to launch for the CUDA backend. Needs no GPU, so tests run the same plans on the CPU."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.ops.search import Search
from flowtrain.ops.sources import ELEMENT_TYPES

SOURCE_NAME = "correlation.cu"
Direction = Literal["forward", "backward"]
Tensors = tuple[Tensor | None, ...]  # a kernel's, in its order; None for a gradient that is not needed
_Layout = tuple[tuple[int, ...], bool]  # strides, and whether the address suits a vector of four

# The kernels' constants of the same names.
_GENERAL_THREADS, _SHIFT_BLOCK, _SLICES, _CHANNEL_BLOCK = 256, 9, 8, 4
_HALO, _SIDE, _TEAMS = 4, 9, 3
_NO_VECTORS, _ALONG_X, _ALONG_CHANNELS = range(3)

_MAX_GRID = 2**20  # the general kernels loop over what one grid does not cover
_ENOUGH_BLOCKS = 256  # two for each multiprocessor of a large GPU


class Kernel(NamedTuple):
    name: str
    threads: int  # of a block
    shared_bytes: int


class Launch(NamedTuple):
    """The kernel's arguments are its tensors' addresses, and then `problem`."""

    kernel: Kernel
    grid: int
    problem: NDArray[np.void]  # one element, which CuPy passes by value


@dataclass(frozen=True)
class Tile:
    """A tiled kernel's template arguments, and the smallest image that it is used for."""

    width: int
    height: int
    chunk: int  # channels
    stages: int  # more than one takes only float32 with vectors along x, at radius 4
    blocks: int  # that share a multiprocessor's registers
    min_pixels: int = 0

    def kernel(self, direction: Direction, dtype: torch.dtype) -> Kernel:
        tile, halo = self._plane_bytes(0), self._plane_bytes(_HALO)
        if direction == "forward":
            costs = 4 * (self.height if self.stages == 1 else 1) * (self.width * _SIDE**2 + 4)
            teams, shared = _SIDE, max(self.stages * self.chunk * (tile + halo), costs)
        else:
            chunks = self.chunk * (self.stages * halo + _TEAMS * tile)
            teams, shared = _TEAMS, max(chunks, _TEAMS * _SIDE * tile)
        arguments = ELEMENT_TYPES[dtype], self.width, self.height, self.chunk, self.stages, self.blocks
        name = f"tiled_{direction}<{', '.join(map(str, arguments))}>"
        return Kernel(name, self.width // 4 * self.height * teams, shared)

    def takes(self, dtype: torch.dtype) -> bool:
        return dtype == torch.float32 or (self.stages == 1 and dtype != torch.float64)

    def _plane_bytes(self, border: int) -> int:
        """The size of the kernels' Plane."""
        row, pairs = (self.width + 2 * border) // 4, self.height // 2 + border
        pair_step = 2 * row + (self.width // 4 - 2 * row) % 8 if border else row
        odd_step = row if border else row * pairs + (4 - row * pairs) % 8
        return 16 * ((pairs - 1) * pair_step + odd_step + row | 1)


# A pass takes the first tile that suits it, or else the general kernel. The batch size plays no part in the
# choice, so that a sample's bits do not depend on it. scripts/tune_tiles.py times the alternatives.
TILES: dict[Direction, tuple[Tile, ...]] = {
    "forward": (Tile(28, 6, 8, 2, 2, min_pixels=512), Tile(32, 4, 8, 1, 2, min_pixels=512)),
    "backward": (Tile(28, 6, 8, 2, 3, min_pixels=512), Tile(28, 6, 4, 1, 2, min_pixels=512)),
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
    batch, channels, height, width = shape
    gradients = sum(layout is not None for layout in layouts[3:])
    volume = 2 if direction == "forward" else 0
    fields, vectors, spans = [], set(), []
    for number, layout in enumerate(layouts):
        sizes = search.shifts if number == volume else channels, height, width
        fields += [*layout[0], _vectors(sizes, *layout)] if layout else [0] * 5
        if layout:
            vectors.add(fields[-1])
            spans.append(sum(size * stride for size, stride in zip(sizes, layout[0][1:], strict=True)))

    # Offsets and positions within a sample must fit 32 bits, with room for a tile's overhang.
    radius = search.radius[0]
    can_tile = (
        radius == search.radius[1] <= _HALO
        and search.dilation == (1, 1)
        and max(spans) < 2**32
        and max(shape[1:]) < 2**30
    )
    block_channels = channels
    for tile in TILES[direction] if can_tile else ():
        suits = tile.stages == 1 or (vectors == {_ALONG_X} and radius == _HALO)
        if tile.takes(dtype) and suits and height * width >= tile.min_pixels:
            kernel = tile.kernel(direction, dtype)
            grid = batch * _divide_up(height, tile.height) * _divide_up(width, tile.width)
            if direction == "backward":
                block_channels = _block_channels(channels, tile.chunk, grid * gradients)
                grid *= gradients * _divide_up(channels, block_channels)
            break
    else:
        kernel = _general_kernel(direction, dtype)
        if direction == "forward":
            threads_a_pixel = search.sides[0] * _divide_up(search.sides[1], _SHIFT_BLOCK) * _SLICES
        else:
            threads_a_pixel = _divide_up(channels, _CHANNEL_BLOCK) * gradients
        grid = min(_divide_up(batch * height * width * threads_a_pixel, _GENERAL_THREADS), _MAX_GRID)
    problem = np.array(
        [
            *shape,
            *search.radius,
            *search.dilation,
            search.divisor(channels),
            block_channels,
            *fields,
            *[0] * (25 - len(fields)),
        ],
        np.int64,
    )
    return Launch(kernel, grid, problem.view(np.dtype((np.void, problem.nbytes))))


def _general_kernel(direction: Direction, dtype: torch.dtype) -> Kernel:
    sums = _SHIFT_BLOCK * _SLICES * (_GENERAL_THREADS // _SLICES + 4) if direction == "forward" else 0
    name = f"general_{direction}<{ELEMENT_TYPES[dtype]}>"
    return Kernel(name, _GENERAL_THREADS, sums * max(4, dtype.itemsize))


def _block_channels(channels: int, chunk: int, blocks: int) -> int:
    """Each block loads all of its tile's weights, so channels are split only to fill the GPU."""
    return chunk * _divide_up(channels, chunk * _divide_up(_ENOUGH_BLOCKS, blocks))


def _vectors(sizes: tuple[int, int, int], strides: tuple[int, ...], is_aligned: bool) -> int:
    """The axis along which every run of four values is one aligned vector, if there is one."""
    channels, _, width = sizes
    batch_stride, channel_stride, y_stride, x_stride = strides
    if is_aligned and x_stride == 1 and (width | batch_stride | channel_stride | y_stride) % 4 == 0:
        return _ALONG_X
    if is_aligned and channel_stride == 1 and (channels | batch_stride | y_stride | x_stride) % 4 == 0:
        return _ALONG_CHANNELS
    return _NO_VECTORS


def _divide_up(value: int, step: int) -> int:
    return -(-value // step)
