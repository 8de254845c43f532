"""The C++ backend, called through ctypes so that it is not tied to a torch release."""

import ctypes
from functools import cache

import torch
from torch import Tensor

from flowtrain.ops.compiler import load_library
from flowtrain.paths import resource_dir

SOURCE_NAME = "correlation_cpu.cpp"


@cache
def library() -> ctypes.CDLL:
    return load_library(resource_dir("kernels") / SOURCE_NAME)


def forward(first: Tensor, second: Tensor, out: Tensor, radius: int, dilation: int) -> None:
    _call("forward", first.shape, [first, second], [out], radius, dilation)


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    radius: int,
    dilation: int,
) -> None:
    _call("backward", first.shape, [grad, first, second], [grad_first, grad_second], radius, dilation)


def _call(
    name: str,
    shape: torch.Size,
    inputs: list[Tensor],
    outputs: list[Tensor | None],
    radius: int,
    dilation: int,
) -> None:
    # These arrays have the layout of the source's Problem and View.
    problem = (ctypes.c_int64 * 7)(*shape, radius, dilation, torch.get_num_threads())
    views = [(ctypes.c_int64 * 5)(tensor.data_ptr(), *tensor.stride()) for tensor in inputs]
    pointers = [None if tensor is None else ctypes.c_void_p(tensor.data_ptr()) for tensor in outputs]
    function = getattr(library(), f"correlation_{name}_{str(inputs[0].dtype).removeprefix('torch.')}")
    if function(problem, *views, *pointers):
        raise MemoryError(f"the correlation's {name} pass ran out of memory at shape {tuple(shape)}")
