"""What to launch for the CUDA backend. Needs no GPU, so tests run the same plans on the CPU."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowtrain.ops.sources import ELEMENT_TYPES

SOURCE_NAME = "correlation.cu"

# The kernels' constants of the same names.
_GENERAL_THREADS, _SHIFT_BLOCK, _SLICES, _CHANNEL_BLOCK = 256, 9, 8, 4
_HALO, _TEAMS, _BLOCK_CHANNELS = 4, 3, 32
_NO_VECTORS, _ALONG_X, _ALONG_CHANNELS = range(3)

_MAX_GRID = 2**20  # the general kernels loop over what one grid does not cover


@dataclass(frozen=True)
class Tile:
    """A tiled kernel's template arguments, and the smallest image that it is used for."""

    width: int
    height: int
    chunk: int
    min_pixels: int = 0

    def kernel(self, direction: str, dtype: torch.dtype) -> str:
        return f"tiled_{direction}<{ELEMENT_TYPES[dtype]}, {self.width}, {self.height}, {self.chunk}>"

    def count(self, first: Tensor) -> int:
        batch, _, height, width = first.shape
        return batch * _divide_up(height, self.height) * _divide_up(width, self.width)

    @property
    def quads(self) -> int:
        return self.width // 4 * self.height


# The batch size plays no part in the choice, so that a sample's bits do not depend on it.
# Backward also spreads channels and gradients over blocks, so smaller images fill a GPU.
FORWARD_TILE = Tile(32, 4, 8, min_pixels=1024)
BACKWARD_TILE = Tile(32, 8, 4, min_pixels=512)


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: int
    block: int
    # NumPy scalars only: CuPy passes a Python int as 64 bits, whatever the kernel declares.
    arguments: tuple[np.generic, ...]


def _general_kernel(direction: str, dtype: torch.dtype) -> str:
    return f"general_{direction}<{ELEMENT_TYPES[dtype]}>"


def kernel_names(dtype: torch.dtype) -> tuple[str, ...]:
    """Every kernel that a plan for `dtype` can name."""
    general = _general_kernel("forward", dtype), _general_kernel("backward", dtype)
    if dtype == torch.float64:
        return general
    return *general, FORWARD_TILE.kernel("forward", dtype), BACKWARD_TILE.kernel("backward", dtype)


KERNEL_NAMES = tuple(name for dtype in ELEMENT_TYPES for name in kernel_names(dtype))


def forward(
    first: Tensor,
    second: Tensor,
    out: Tensor,
    radius: int,
    dilation: int,
    *,
    tile: Tile | None = FORWARD_TILE,
) -> Launch:
    tensors: list[Tensor | None] = [first, second, out]
    if tile and _suits(tile, first, tensors, radius, dilation):
        kernel, block = tile.kernel("forward", first.dtype), tile.quads * (2 * _HALO + 1)
        return Launch(kernel, tile.count(first), block, _tiled_arguments(first, tensors, radius))
    side = 2 * radius + 1
    threads = out.numel() // side * _divide_up(side, _SHIFT_BLOCK) * _SLICES
    return _general("forward", threads, first, tensors, radius, dilation)


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    radius: int,
    dilation: int,
    *,
    tile: Tile | None = BACKWARD_TILE,
) -> Launch:
    tensors = [grad, first, second, grad_first, grad_second]
    gradients, channels = (grad_first is not None) + (grad_second is not None), first.shape[1]
    if tile and _suits(tile, first, tensors, radius, dilation):
        grid = tile.count(first) * _divide_up(channels, _BLOCK_CHANNELS) * gradients
        kernel = tile.kernel("backward", first.dtype)
        return Launch(kernel, grid, tile.quads * _TEAMS, _tiled_arguments(first, tensors, radius))
    threads = first.numel() // channels * _divide_up(channels, _CHANNEL_BLOCK) * gradients
    return _general("backward", threads, first, tensors, radius, dilation)


def _general(
    direction: str, threads: int, first: Tensor, tensors: list[Tensor | None], radius: int, dilation: int
) -> Launch:
    arguments: list[np.generic] = []
    for tensor in tensors:
        pointer, strides = _address(tensor)
        arguments += [pointer, *map(np.int64, strides)]
    arguments += map(np.int64, (*first.shape, radius, dilation))
    grid = min(_divide_up(threads, _GENERAL_THREADS), _MAX_GRID)
    return Launch(_general_kernel(direction, first.dtype), grid, _GENERAL_THREADS, tuple(arguments))


def _suits(tile: Tile, first: Tensor, tensors: list[Tensor | None], radius: int, dilation: int) -> bool:
    if first.dtype == torch.float64 or radius > _HALO or dilation > 1:
        return False
    is_large_enough = first.shape[2] * first.shape[3] >= tile.min_pixels
    return is_large_enough and all(tensor is None or _has_short_offsets(tensor) for tensor in tensors)


def _has_short_offsets(tensor: Tensor) -> bool:
    """Whether offsets and positions within a sample fit 32 bits, with room for a tile's overhang."""
    _, channels, height, width = tensor.shape
    _, channel_stride, y_stride, x_stride = tensor.stride()
    span = channels * channel_stride + height * y_stride + width * x_stride
    return span < 2**32 and max(channels, height, width) < 2**30


def _tiled_arguments(first: Tensor, tensors: list[Tensor | None], radius: int) -> tuple[np.generic, ...]:
    arguments: list[np.generic] = []
    for tensor in tensors:
        pointer, (batch_stride, *strides) = _address(tensor)
        arguments += [pointer, np.int64(batch_stride), *map(np.uint32, strides), np.int32(_vectors(tensor))]
    return *arguments, *map(np.int32, (*first.shape[1:], radius))


def _vectors(tensor: Tensor | None) -> int:
    """The axis along which every run of four values is one aligned vector, if there is one."""
    if tensor is None or tensor.data_ptr() % (4 * tensor.element_size()):
        return _NO_VECTORS
    _, channels, _, width = tensor.shape
    batch_stride, channel_stride, y_stride, x_stride = tensor.stride()
    if x_stride == 1 and (width | batch_stride | channel_stride | y_stride) % 4 == 0:
        return _ALONG_X
    if channel_stride == 1 and (channels | batch_stride | y_stride | x_stride) % 4 == 0:
        return _ALONG_CHANNELS
    return _NO_VECTORS


def _address(tensor: Tensor | None) -> tuple[np.uint64, tuple[int, ...]]:
    return (np.uint64(0), (0,) * 4) if tensor is None else (np.uint64(tensor.data_ptr()), tensor.stride())


def _divide_up(value: int, step: int) -> int:
    return -(-value // step)
