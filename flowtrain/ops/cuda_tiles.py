"""The two kinds of tiled CUDA kernel: what each can take, and how it divides a pass among blocks."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import torch

from flowtrain.ops.search import Search
from flowtrain.ops.sources import ELEMENT_TYPES

Direction = Literal["forward", "backward"]

# The kernels' constants of the same names.
_HALO, _SIDE, _TEAMS, _RUN_STEP = 4, 9, 3, 8

_ENOUGH_BLOCKS = 256  # two for each multiprocessor of a large GPU
_WINDOW_BYTES = 48 << 10  # of shared memory, so that two blocks fit in a consumer GPU's 100 KB
_MAX_X_PERIOD = 4  # beyond it, a phase uses under a quarter of what it fetches from a dense row


class Kernel(NamedTuple):
    name: str
    threads: int  # of a block
    shared_bytes: int


class Pass(NamedTuple):
    """What is to be computed."""

    direction: Direction
    dtype: torch.dtype
    shape: tuple[int, ...]
    search: Search
    gradients: int  # that are needed
    is_along_x: bool  # whether every tensor has vectors along x
    has_dense_rows: bool  # whether any tensor has a stride of 1 along x


class Division(NamedTuple):
    """How a pass is divided among a kernel's blocks. The last two fields go into its Problem."""

    kernel: Kernel
    grid: int
    block_channels: int = 0
    window: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Tile:
    """The template arguments of a kernel for a small square search, and the smallest image that it takes."""

    width: int
    height: int
    chunk: int  # channels
    stages: int  # more than one takes only float32 with vectors along x, at radius 4
    blocks: int  # that share a multiprocessor's registers
    min_pixels: int = 0

    def kernel(self, direction: Direction, dtype: torch.dtype) -> Kernel:
        tile, halo = (_plane_bytes(self.width, self.height, border) for border in (0, _HALO))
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

    def suits(self, job: Pass) -> bool:
        (rows, columns), (*_, height, width) = job.search.radius, job.shape
        fits = rows == columns <= _HALO and job.search.dilation == (1, 1)
        can_feed = self.stages == 1 or (job.is_along_x and rows == _HALO)
        return fits and can_feed and height * width >= self.min_pixels

    def divide(self, job: Pass) -> Division:
        batch, channels, height, width = job.shape
        kernel = self.kernel(job.direction, job.dtype)
        tiles = batch * divide_up(height, self.height) * divide_up(width, self.width)
        if job.direction == "forward":
            return Division(kernel, tiles)
        # Each block loads all of its tile's weights, so channels are split only to fill the GPU.
        parts = divide_up(_ENOUGH_BLOCKS, tiles * job.gradients)
        block_channels = self.chunk * divide_up(channels, self.chunk * parts)
        return Division(kernel, tiles * job.gradients * divide_up(channels, block_channels), block_channels)


@dataclass(frozen=True)
class WindowedTile:
    """The same for a kernel that takes any search, a window at a time. kernels/cuda_windows.cuh says how."""

    width: int
    height: int
    chunk: int  # channels
    teams: int  # which share a window's runs in the forward pass, and a chunk's channels in the backward pass
    blocks: int
    min_pixels: int = 0

    def kernel(self, direction: Direction, dtype: torch.dtype) -> Kernel:
        """With the most shared memory that a launch may ask for."""
        arguments = ELEMENT_TYPES[dtype], self.width, self.height, self.chunk, self.teams, self.blocks
        name = f"windowed_{direction}<{', '.join(map(str, arguments))}>"
        shared = max(_WINDOW_BYTES, self._shared_bytes(direction, self.height, 2 * _RUN_STEP))
        return Kernel(name, self.width // 4 * self.height * self.teams, shared)

    def takes(self, dtype: torch.dtype) -> bool:
        return dtype != torch.float64

    def suits(self, job: Pass) -> bool:
        """Small phases leave tiles mostly empty, and sparse ones waste loads. `min_pixels` 0 takes both."""
        pixels, covered = job.shape[2] * job.shape[3], self._tiles_a_sample(job) * self.width * self.height
        is_sparse = job.has_dense_rows and _x_period(job.search) > _MAX_X_PERIOD
        return self.min_pixels == 0 or (pixels >= max(self.min_pixels, covered / 4) and not is_sparse)

    def divide(self, job: Pass) -> Division:
        batch, channels, *_ = job.shape
        side_y, all_runs = job.search.sides[0], max(1, divide_up(job.search.radius[1], _HALO))
        kernel, is_forward = self.kernel(job.direction, job.dtype), job.direction == "forward"

        def count(window: tuple[int, int]) -> int:
            return divide_up(side_y, window[0]) * divide_up(all_runs, window[1])

        def shared_bytes(window: tuple[int, int]) -> int:
            halo_rows = self.height + window[0] - 1 if is_forward or side_y == 1 else 1
            return self._shared_bytes(job.direction, halo_rows, window[1] * _RUN_STEP * _step(job.search))

        if is_forward:  # a team for each run
            sizes = range(1, self.teams + 1)
            windows = [(rows, runs) for rows, runs in product(sizes, sizes) if rows * runs <= self.teams]
        else:  # no halo that fits holds more runs
            windows = [(1, runs) for runs in range(1, min(all_runs, 64) + 1)]
        fitting = [window for window in windows if shared_bytes(window) <= kernel.shared_bytes]
        # The fewest windows, and those no larger than they need be.
        window = min(fitting, key=lambda window: (count(window), window[0] * window[1], shared_bytes(window)))

        blocks_a_tile = count(window) if is_forward else job.gradients * divide_up(channels, self.chunk)
        grid = batch * self._tiles_a_sample(job) * blocks_a_tile
        return Division(kernel._replace(shared_bytes=shared_bytes(window)), grid, window=window)

    def _tiles_a_sample(self, job: Pass) -> int:
        """As the kernels' PhaseTile counts them."""
        (*_, height, width), y_period, x_period = job.shape, job.search.dilation[0], _x_period(job.search)
        down, across = divide_up(height, y_period * self.height), divide_up(width, x_period * self.width)
        return y_period * down * x_period * across

    def _shared_bytes(self, direction: Direction, halo_rows: int, more_columns: int) -> int:
        halo = _patch_bytes(self.chunk, halo_rows, self.width + more_columns)
        if direction == "backward":
            return halo + _SIDE * _plane_bytes(self.width, self.height, 0)
        costs = 16 * self.teams * _SIDE * (self.width // 4 * self.height + 1)
        return max(halo + _patch_bytes(self.chunk, self.height, self.width), costs)


def _step(search: Search) -> int:
    """Columns of a phase from one shift to the next, as in the kernels' Runs."""
    return 1 if search.dilation[1] % 2 else 2


def _x_period(search: Search) -> int:
    """Columns of the image from one column of a phase to the next, as in the kernels' PhaseTile."""
    return search.dilation[1] // _step(search)


def _plane_bytes(width: int, height: int, border: int) -> int:
    """The size of the kernels' Plane."""
    row, pairs = (width + 2 * border) // 4, height // 2 + border
    pair_step = 2 * row + (width // 4 - 2 * row) % 8 if border else row
    odd_step = row if border else row * pairs + (4 - row * pairs) % 8
    return 16 * ((pairs - 1) * pair_step + odd_step + row | 1)


def _patch_bytes(channels: int, rows: int, columns: int) -> int:
    """The size of the kernels' Patch."""
    plane = rows * columns + rows // 2 * ((16 - columns) % 32)
    return channels * (4 * plane + (8 if channels < 32 else 4))


def divide_up(value: int, step: int) -> int:
    return -(-value // step)
