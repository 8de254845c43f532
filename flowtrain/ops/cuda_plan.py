"""What to launch for the CUDA backend. Needs no GPU, so tests run the same plans on the CPU."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SOURCE_NAME = "correlation.cu"
_C_TYPES = {torch.float32: "float", torch.float64: "double"}
KERNEL_NAMES = tuple(
    f"correlation_{name}<{c_type}>" for name in ("forward", "backward") for c_type in _C_TYPES.values()
)
_BLOCK = 256
_MAX_GRID = 2**20  # the kernels loop over what one grid does not cover


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: int
    block: int
    # NumPy scalars only: CuPy passes a Python int as 64 bits, whatever the kernel declares.
    arguments: tuple[np.generic, ...]


def forward(first: Tensor, second: Tensor, out: Tensor, radius: int, dilation: int) -> Launch:
    threads = out.numel() // (2 * radius + 1)
    return _plan("forward", threads, [first, second], [out], (*first.shape, radius, dilation))


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    radius: int,
    dilation: int,
) -> Launch:
    sizes = (*first.shape, radius, dilation)
    return _plan("backward", first.numel(), [grad, first, second], [grad_first, grad_second], sizes)


def _plan(
    name: str, threads: int, inputs: list[Tensor], outputs: list[Tensor | None], sizes: tuple[int, ...]
) -> Launch:
    arguments: list[np.generic] = []
    for tensor in inputs:
        arguments += [np.uint64(tensor.data_ptr()), *map(np.int64, tensor.stride())]
    arguments += [np.uint64(0 if tensor is None else tensor.data_ptr()) for tensor in outputs]
    arguments += map(np.int32, sizes)
    grid = min(-(-threads // _BLOCK), _MAX_GRID)
    return Launch(f"correlation_{name}<{_C_TYPES[inputs[0].dtype]}>", grid, _BLOCK, tuple(arguments))
