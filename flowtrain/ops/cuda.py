"""The CUDA backend: the few lines that only a GPU can run."""

from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from flowtrain.errors import FlowtrainError
from flowtrain.ops import cuda_plan
from flowtrain.paths import resource_dir

NVRTC_OPTIONS = ("--std=c++17",)


@cache
def _cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        major = (torch.version.cuda or "13").split(".")[0]
        reason = str(error).strip().partition("\n")[0]
        raise FlowtrainError(
            f"the 'cuda' correlation backend needs CuPy ({reason}); run: pip install cupy-cuda{major}x"
        ) from error
    return cupy


@cache
def kernels(device_index: int) -> dict[str, Any]:
    """The kernels for one GPU. CuPy keeps compiled code on disk, keyed by the source text."""
    cupy = _cupy()
    source = resource_dir("kernels") / cuda_plan.SOURCE_NAME
    try:
        with cupy.cuda.Device(device_index):
            module = cupy.RawModule(
                code=source.read_text(), options=NVRTC_OPTIONS, name_expressions=cuda_plan.KERNEL_NAMES
            )
            return {name: module.get_function(name) for name in cuda_plan.KERNEL_NAMES}
    except Exception as error:  # CuPy's compiler, loader and driver errors share no base class
        raise FlowtrainError(f"{source}: CuPy could not compile or load it: {error}") from error


def _launch(launch: cuda_plan.Launch, device: torch.device) -> None:
    cupy = _cupy()
    # CuPy has its own current device and stream in each thread, and backward runs in another thread.
    with torch.cuda.device(device), cupy.cuda.Device(device.index):
        kernel = kernels(device.index)[launch.kernel]
        with cupy.cuda.Stream.from_external(torch.cuda.current_stream(device)):
            kernel((launch.grid,), (launch.block,), launch.arguments)


def forward(first: Tensor, second: Tensor, out: Tensor, radius: int, dilation: int) -> None:
    _launch(cuda_plan.forward(first, second, out, radius, dilation), first.device)


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    radius: int,
    dilation: int,
) -> None:
    _launch(cuda_plan.backward(grad, first, second, grad_first, grad_second, radius, dilation), first.device)
