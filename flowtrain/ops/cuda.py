"""The CUDA backend: the few lines that only a GPU can run."""

from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from flowtrain.errors import FlowtrainError
from flowtrain.ops import cuda_plan
from flowtrain.ops.sources import whole_text
from flowtrain.ops.verification import Pass, verify
from flowtrain.paths import resource_dir

NVRTC_OPTIONS = ("--std=c++17",)
Kernels = dict[str, Any]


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
def kernels(device_index: int, dtype: torch.dtype = torch.float32) -> Kernels:
    """All the kernels for one GPU and type, so that no later shape compiles. They have been checked."""
    if torch.cuda.is_current_stream_capturing():
        raise FlowtrainError(
            f"the correlation's first call in {dtype} checks its kernels, which cannot be done during "
            "CUDA graph capture; call it once before capturing"
        )
    compiled = compile_kernels(device_index, cuda_plan.kernel_names(dtype))
    verify(*passes(compiled), torch.device("cuda", device_index), dtype)
    return compiled


def compile_kernels(device_index: int, names: Sequence[str]) -> Kernels:
    """CuPy keeps compiled code on disk, keyed by the source text."""
    cupy = _cupy()
    source = resource_dir("kernels") / cuda_plan.SOURCE_NAME
    try:
        with torch.cuda.device(device_index), cupy.cuda.Device(device_index):
            module = cupy.RawModule(code=whole_text(source), options=NVRTC_OPTIONS, name_expressions=names)
            return {name: module.get_function(name) for name in names}
    except Exception as error:  # CuPy's compiler, loader and driver errors share no base class
        raise FlowtrainError(f"{source}: CuPy could not compile or load it: {error}") from error


def passes(
    compiled: Kernels,
    forward_tile: cuda_plan.Tile | None = cuda_plan.FORWARD_TILE,
    backward_tile: cuda_plan.Tile | None = cuda_plan.BACKWARD_TILE,
) -> tuple[Pass, Pass]:
    """Forward and backward on kernels that need not have been checked."""
    return (
        lambda *given: _launch(compiled, cuda_plan.forward(*given, tile=forward_tile), given[0].device),
        lambda *given: _launch(compiled, cuda_plan.backward(*given, tile=backward_tile), given[0].device),
    )


def _launch(compiled: Kernels, launch: cuda_plan.Launch, device: torch.device) -> None:
    cupy = _cupy()
    stream = torch.cuda.current_stream(device)
    # CuPy has its own current device and stream in each thread, and backward runs in another thread.
    with torch.cuda.device(device), cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(stream):
        compiled[launch.kernel]((launch.grid,), (launch.block,), launch.arguments)


def forward(first: Tensor, second: Tensor, out: Tensor, radius: int, dilation: int) -> None:
    launch = cuda_plan.forward(first, second, out, radius, dilation)
    _launch(kernels(first.device.index, first.dtype), launch, first.device)


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    radius: int,
    dilation: int,
) -> None:
    launch = cuda_plan.backward(grad, first, second, grad_first, grad_second, radius, dilation)
    _launch(kernels(first.device.index, first.dtype), launch, first.device)
