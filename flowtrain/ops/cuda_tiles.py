"""The CUDA kernels that work on tiles: each one's template arguments, shared memory and grid.

The sizes mirror the kernels' own, and the emulator checks that they agree.
"""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, astuple, dataclass
from typing import ClassVar, NamedTuple

import torch

from flowtrain.ops.sources import ELEMENT_TYPES

HALO, _SIDE, _TEAMS = 4, 9, 3  # the kernels' constants of the same names


class Gpu(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that a block may ask for


class Kernel(NamedTuple):
    name: str
    threads: int  # of a block
    shared_bytes: int


class Grid(NamedTuple):
    blocks: int
    block_size: int = 0  # the channels or rows that each block takes, where the kernel asks


@dataclass(frozen=True)
class Tile(ABC):
    """The fields before `min_pixels`, the smallest image that it is used for, are the template's."""

    is_streamed: ClassVar[bool] = False  # it then takes only float32 with vectors along x, at radius 4
    width: int
    height: int
    _: KW_ONLY
    min_pixels: int = 0

    @abstractmethod
    def kernel(self, dtype: torch.dtype) -> Kernel: ...

    @abstractmethod
    def grid(self, shape: tuple[int, ...], gradients: int, gpu: Gpu) -> Grid: ...

    def takes(self, dtype: torch.dtype, gpu: Gpu) -> bool:
        has_type = dtype == torch.float32 if self.is_streamed else dtype != torch.float64
        return has_type and self.kernel(dtype).shared_bytes <= gpu.shared_bytes

    def _name(self, template: str, *types: str) -> str:
        width, height, _, *others = astuple(self)
        return f"{template}<{', '.join(map(str, (*types, width, height, *others)))}>"

    def _count(self, shape: tuple[int, ...]) -> int:
        batch, _, height, width = shape
        return batch * divide_up(height, self.height) * divide_up(width, self.width)

    def _plane_bytes(self, border: int) -> int:
        """The size of the kernels' Plane."""
        row, pairs = (self.width + 2 * border) // 4, self.height // 2 + border
        pair_step = _padded(2 * row, self.width // 4) if border else row
        odd_step = row if border else _padded(row * pairs, 4)
        return 16 * ((pairs - 1) * pair_step + odd_step + row | 1)

    @property
    def _quads(self) -> int:
        return self.width // 4 * self.height


@dataclass(frozen=True)
class TiledForward(Tile):
    chunk: int  # channels
    blocks: int  # that share a multiprocessor's registers

    def kernel(self, dtype: torch.dtype) -> Kernel:
        planes = self.chunk * (self._plane_bytes(0) + self._plane_bytes(HALO))
        costs = 4 * self.height * (self.width * _SIDE**2 + 4)
        return Kernel(
            self._name("tiled_forward", ELEMENT_TYPES[dtype]), self._quads * _SIDE, max(planes, costs)
        )

    def grid(self, shape: tuple[int, ...], gradients: int, gpu: Gpu) -> Grid:
        return Grid(self._count(shape))


@dataclass(frozen=True)
class TiledBackward(Tile):
    chunk: int
    blocks: int

    def kernel(self, dtype: torch.dtype) -> Kernel:
        tile, halo = self._plane_bytes(0), self._plane_bytes(HALO)
        shared = max(self.chunk * (halo + _TEAMS * tile), _TEAMS * _SIDE * tile)
        return Kernel(self._name("tiled_backward", ELEMENT_TYPES[dtype]), self._quads * _TEAMS, shared)

    def grid(self, shape: tuple[int, ...], gradients: int, gpu: Gpu) -> Grid:
        """Each block loads all of its tile's weights, so channels are split only to fill the GPU."""
        tiles, channels = self._count(shape) * gradients, shape[1]
        parts = max(1, round(gpu.multiprocessors * self.blocks / tiles))
        each = self.chunk * divide_up(channels, self.chunk * parts)
        return Grid(tiles * divide_up(channels, each), each)


@dataclass(frozen=True)
class StreamedForward(Tile):
    is_streamed = True
    chunk: int
    stages: int  # chunks that fit in shared memory
    rows: int  # vertical shifts of a thread
    blocks: int

    def kernel(self, dtype: torch.dtype) -> Kernel:
        shared = self.stages * self.chunk * (self._plane_bytes(0) + self._plane_bytes(HALO))
        return Kernel(self._name("streamed_forward"), self._quads * _SIDE // self.rows, shared)

    def grid(self, shape: tuple[int, ...], gradients: int, gpu: Gpu) -> Grid:
        """No more blocks than run at once, and about the same number of tiles for each."""
        tiles = self._count(shape)
        return Grid(divide_up(tiles, divide_up(tiles, gpu.multiprocessors * self.blocks)))


@dataclass(frozen=True)
class StreamedBackward(Tile):
    is_streamed = True
    own_channels: int  # of a thread
    groups: int  # threads that share a pixel
    stages: int  # turns whose weights fit in shared memory
    early: int
    blocks: int

    def kernel(self, dtype: torch.dtype) -> Kernel:
        ring = self.height + max(2 * HALO, self.height + self.stages - 2)
        group = _padded(self.own_channels * (self.width // 4 + 2), 8 // self.groups)
        row = self.groups * group + (2 if self.groups == 2 else 1)
        weights = self.stages * self.height * _padded(_SIDE * (self.width // 4 + 1), 4)
        return Kernel(self._name("streamed_backward"), self._quads * self.groups, 16 * (ring * row + weights))

    def grid(self, shape: tuple[int, ...], gradients: int, gpu: Gpu) -> Grid:
        """Cuts the columns into the strips that finish soonest. A strip's start costs about one band."""
        batch, channels, height, width = shape
        columns = batch * gradients * divide_up(width, self.width)
        columns *= divide_up(channels, self.own_channels * self.groups)
        bands, at_once = divide_up(height, self.height), gpu.multiprocessors * self.blocks
        lengths = {divide_up(bands, strips) for strips in range(1, min(bands, at_once) + 1)}
        best = min(lengths, key=lambda n: divide_up(columns * divide_up(bands, n), at_once) * (n + 1))
        return Grid(columns * divide_up(bands, best), best * self.height)


def divide_up(value: int, step: int) -> int:
    return -(-value // step)


def _padded(quads: int, remainder: int) -> int:
    return quads + (remainder - quads) % 8
