"""The C++ backend, called through ctypes so that it is not tied to a torch release."""

import ctypes
import struct
from functools import cache

import torch
from torch import Tensor

from flowtrain.ops.compiler import load_library
from flowtrain.ops.sources import ELEMENT_TYPES
from flowtrain.paths import resource_dir

SOURCE_NAME = "correlation_cpu.cpp"


@cache
def library(dtype: torch.dtype) -> ctypes.CDLL:
    return load_library(resource_dir("kernels") / SOURCE_NAME, f"-DELEMENT={ELEMENT_TYPES[dtype]}")


def forward(first: Tensor, second: Tensor, out: Tensor, radius: int, dilation: int) -> None:
    _call("forward", first, [first, second, out], radius, dilation)


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    radius: int,
    dilation: int,
) -> None:
    _call("backward", first, [grad, first, second, grad_first, grad_second], radius, dilation)


def describe(first: Tensor, tensors: list[Tensor | None], radius: int, dilation: int) -> bytes:
    """Packs the C++ source's Problem struct, followed by a View struct for each tensor."""
    fields = [*first.shape, radius, dilation, torch.get_num_threads()]
    for tensor in tensors:
        fields += [0] * 5 if tensor is None else [tensor.data_ptr(), *tensor.stride()]
    return struct.pack(f"{len(fields)}q", *fields)


def _call(name: str, first: Tensor, tensors: list[Tensor | None], radius: int, dilation: int) -> None:
    function = getattr(library(first.dtype), f"correlation_{name}")
    if function(describe(first, tensors, radius, dilation)):
        raise MemoryError(f"the correlation's {name} pass ran out of memory at shape {tuple(first.shape)}")
