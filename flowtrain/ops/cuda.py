"""The CUDA backend: compile the kernels with CuPy, check them once, and launch them on torch's stream."""

import os
import tempfile
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from flowtrain.devices import require_supported_gpu
from flowtrain.errors import FlowtrainError
from flowtrain.ops import cuda_plan
from flowtrain.ops.compiler import cache_folder, writable_folder
from flowtrain.ops.cuda_plan import Tensors
from flowtrain.ops.cuda_tiles import Direction, Kernel
from flowtrain.ops.search import Search
from flowtrain.ops.sources import whole_text
from flowtrain.ops.verification import verify
from flowtrain.paths import resource_dir

NVRTC_OPTIONS = ("--std=c++17",)


class Kernels:
    """Compiled kernels on one GPU. `forward` and `backward` take the same arguments as in reference.py."""

    def __init__(self, device_index: int, wanted: Iterable[Kernel]) -> None:
        self._device_index = device_index
        cupy, source = _cupy(), resource_dir("kernels") / cuda_plan.SOURCE_NAME
        shared_bytes = {kernel.name: kernel.shared_bytes for kernel in wanted}
        try:
            with torch.cuda.device(device_index), cupy.cuda.Device(device_index):
                # CuPy keeps compiled code on disk, keyed by the source text.
                module = cupy.RawModule(
                    code=whole_text(source), options=NVRTC_OPTIONS, name_expressions=list(shared_bytes)
                )
                self._functions = {name: module.get_function(name) for name in shared_bytes}
                for name, function in self._functions.items():
                    function.max_dynamic_shared_size_bytes = shared_bytes[name]
        except Exception as error:  # CuPy's compiler, loader and driver errors share no base class
            raise FlowtrainError(f"{source}: CuPy could not compile or load it: {error}") from error

    def forward(self, first: Tensor, second: Tensor, out: Tensor, search: Search) -> None:
        self._launch("forward", (first, second, out), search)

    def backward(self, *arguments: Any) -> None:
        self._launch("backward", arguments[:5], *arguments[5:])

    def _launch(self, direction: Direction, tensors: Tensors, search: Search) -> None:
        if torch.cuda.current_device() != self._device_index:
            with torch.cuda.device(self._device_index), _cupy().cuda.Device(self._device_index):
                return self._launch(direction, tensors, search)
        kernel, grid, problem = cuda_plan.plan(direction, tensors, search)
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        # CuPy has a current stream of its own. torch's public call for this takes as long as all the rest.
        stream = _as_cupy_stream(self._device_index, torch._C._cuda_getCurrentRawStream(self._device_index))
        return self._functions[kernel.name](
            (grid,), (kernel.threads,), (*addresses, problem), shared_mem=kernel.shared_bytes, stream=stream
        )


@cache
def kernels(device_index: int, dtype: torch.dtype) -> Kernels:
    """Compiles and checks all the kernels for one GPU and type, so that no later shape has to compile."""
    if torch.cuda.is_current_stream_capturing():
        raise FlowtrainError(
            f"the correlation's first call in {dtype} checks its kernels, which cannot be done during "
            "CUDA graph capture; call it once before capturing"
        )
    require_supported_gpu(device_index)
    compiled = Kernels(device_index, cuda_plan.kernels(dtype))
    verify(compiled.forward, compiled.backward, torch.device("cuda", device_index), dtype)
    return compiled


def forward(first: Tensor, *rest: Any) -> None:
    kernels(first.get_device(), first.dtype).forward(first, *rest)


def backward(grad: Tensor, *rest: Any) -> None:
    kernels(grad.get_device(), grad.dtype).backward(grad, *rest)


@lru_cache(maxsize=256)
def _as_cupy_stream(device_index: int, _handle: int) -> Any:
    """Wraps torch's current stream for CuPy. The stream's handle serves only as the cache's key."""
    return _cupy().cuda.Stream.from_external(torch.cuda.current_stream(device_index))


@cache
def _cupy() -> ModuleType:
    _choose_cupy_cache_folder()
    try:
        import cupy
    except ImportError as error:
        major = (torch.version.cuda or "13").split(".")[0]
        reason = str(error).strip().partition("\n")[0]
        raise FlowtrainError(
            f"the 'cuda' correlation backend needs CuPy ({reason}); run: pip install cupy-cuda{major}x"
        ) from error
    return cupy


def _choose_cupy_cache_folder() -> None:
    """CuPy cannot be imported if it cannot make its cache's folder, as under a container's read-only home."""
    if writable_folder(Path(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache")):
        return
    if folder := cache_folder():
        os.environ["CUPY_CACHE_DIR"] = str(folder / "cupy")
    else:  # any folder that exists will do, since nothing is then read from it or written to it
        os.environ.update(CUPY_CACHE_DIR=tempfile.gettempdir(), CUPY_CACHE_IN_MEMORY="1")
