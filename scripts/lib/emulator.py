"""Runs the CUDA kernels' own text on the CPU, by the same plans as on a GPU. native/cuda_shim.h says how."""

import ctypes
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from torch import Tensor

from flowtrain.ops import compiler, cuda_plan
from flowtrain.ops.cuda_plan import Tiles
from flowtrain.ops.cuda_tiles import Direction, Kernel
from flowtrain.ops.search import Search
from flowtrain.ops.sources import whole_text
from flowtrain.paths import resource_dir

NATIVE = Path(__file__).with_name("native")
CUDA_SOURCE = whole_text(resource_dir("kernels") / cuda_plan.SOURCE_NAME)
FLAGS = ("-O1", "-fno-strict-aliasing")  # nvcc lets a vector stand for its elements; g++ has to be told
Runner = Callable[[str, list[bytes], list[Tensor]], None]  # a kernel's name, its arguments and its tensors


class KernelFault(Exception):
    """The shim or a sanitizer stopped a kernel."""


def emulator_text(kernels: Iterable[Kernel], source: str = CUDA_SOURCE) -> str:
    """C++ with one entry, `invoke`, which takes a kernel's name and what shim::launch does."""
    offers = "".join(
        f'  if (!std::strcmp(name, "{name}")) return shim::launch({name}, arguments);\n'
        for name in dict.fromkeys(kernel.name for kernel in kernels)
    )
    entry = f'extern "C" const char* invoke(const char* name, void** arguments) {{\n{offers}'
    return f'{(NATIVE / "cuda_shim.h").read_text()}{source}{entry}  return "no such kernel";\n}}\n'


class Library:
    """Calls `invoke` in this process, on the tensors' own memory."""

    def __init__(self, text: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder) / "emulator.cpp").write_text(text)
            self.invoke = compiler.load_library(source, *FLAGS).invoke
        self.invoke.restype = ctypes.c_char_p

    def __call__(self, name: str, arguments: list[bytes], _tensors: Sequence[Tensor]) -> None:
        if failure := self.invoke(name.encode(), (ctypes.c_char_p * len(arguments))(*arguments)):
            raise KernelFault(failure.decode())


@contextmanager
def planning_with(tiles: Tiles) -> Iterator[None]:
    """In place of the shipped ones."""
    with patch.object(cuda_plan, "TILES", tiles):
        try:
            cuda_plan.plan_for_layouts.cache_clear()
            yield
        finally:
            cuda_plan.plan_for_layouts.cache_clear()


@dataclass
class EmulatedCuda:
    """A correlation backend for CPU tensors that runs the CUDA launch plans."""

    runner: Runner
    tiles: Tiles | None = None

    def forward(self, *arguments: Any) -> None:
        self._launch("forward", arguments[:-1], arguments[-1])

    def backward(self, *arguments: Any) -> None:
        self._launch("backward", arguments[:-1], arguments[-1])

    def _launch(self, direction: Direction, tensors: cuda_plan.Tensors, search: Search) -> None:
        with planning_with(self.tiles or cuda_plan.TILES):
            kernel, grid, problem = cuda_plan.plan(direction, tensors, search)
        sizes = struct.pack("3I", grid, kernel.threads, kernel.shared_bytes)
        addresses = [struct.pack("Q", 0 if tensor is None else tensor.data_ptr()) for tensor in tensors]
        given = [tensor for tensor in tensors if tensor is not None]
        self.runner(kernel.name, [sizes, *addresses, problem.tobytes()], given)
