"""The C++ backend, called through ctypes so that it is not tied to a torch release."""

import ctypes
import struct
from functools import cache

import torch
from torch import Tensor

from flowtrain.allocator import prefer_huge_pages
from flowtrain.ops.compiler import load_library
from flowtrain.ops.search import Search
from flowtrain.ops.sources import ELEMENT_TYPES
from flowtrain.paths import resource_dir

SOURCE_NAME = "correlation_cpu.cpp"


@cache
def library(dtype: torch.dtype) -> ctypes.CDLL:
    return load_library(resource_dir("kernels") / SOURCE_NAME, f"-DELEMENT={ELEMENT_TYPES[dtype]}")


def forward(first: Tensor, second: Tensor, out: Tensor, search: Search) -> None:
    prefer_huge_pages(out.data_ptr(), out.nbytes)
    _call("forward", first, [first, second, out], search)


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    search: Search,
) -> None:
    for gradient in (grad_first, grad_second):
        if gradient is not None:
            prefer_huge_pages(gradient.data_ptr(), gradient.nbytes)
    _call("backward", first, [grad, first, second, grad_first, grad_second], search)


def describe(first: Tensor, tensors: list[Tensor | None], search: Search) -> bytes:
    """Packs the C++ source's Problem struct, followed by a View struct for each tensor."""
    fields = [
        *first.shape,
        *search.radius,
        *search.dilation,
        search.divisor(first.shape[1]),
        torch.get_num_threads(),
    ]
    for tensor in tensors:
        fields += [0] * 5 if tensor is None else [tensor.data_ptr(), *tensor.stride()]
    return struct.pack(f"{len(fields)}q", *fields)


def _call(name: str, first: Tensor, tensors: list[Tensor | None], search: Search) -> None:
    function = getattr(library(first.dtype), f"correlation_{name}")
    if function(describe(first, tensors, search)):
        raise MemoryError(f"the correlation's {name} pass ran out of memory at shape {tuple(first.shape)}")
