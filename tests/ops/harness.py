"""Runs the kernels' own text where it can be watched: CUDA under the shim, and both under sanitizers."""

import ctypes
import os
import platform
import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from flowtrain.ops import compiler, cuda_plan
from flowtrain.ops.sources import whole_text
from flowtrain.paths import resource_dir

NATIVE = Path(__file__).with_name("native")
CUDA_SOURCE = whole_text(resource_dir("kernels") / cuda_plan.SOURCE_NAME)
SANITIZERS = {"memory": "address,undefined", "thread": "thread"}
# nvcc lets a vector stand for its elements; g++ has to be told.
_FLAGS = ["-O1", "-fno-strict-aliasing"]
_SHIPPED = cuda_plan.FORWARD_TILE, cuda_plan.BACKWARD_TILE
# The forward and backward tiles that make the plans choose each family of kernels.
FAMILIES = {
    "shipped": _SHIPPED,
    "tiled": [replace(tile, min_pixels=0) for tile in _SHIPPED],  # however small the image
    "general": (None, None),
}


class KernelFault(Exception):
    """The shim or a sanitizer stopped a kernel."""


def inputs(backend, shape, dtype=torch.float64):
    device = "cuda" if backend == "cuda" else "cpu"
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for _ in range(2)]


def emulator_text(names, source=CUDA_SOURCE):
    offers = "".join(
        f'  if (!std::strcmp(name, "{name}")) return shim::launch({name}, arguments);\n' for name in names
    )
    entry = f'extern "C" const char* invoke(const char* name, void** arguments) {{\n{offers}'
    return f'{(NATIVE / "cuda_shim.h").read_text()}{source}{entry}  return "no such kernel";\n}}\n'


class Library:
    """Calls `invoke` in this process, on the tensors' own memory."""

    def __init__(self, text, folder):
        (folder / "emulator.cpp").write_text(text)
        self.invoke = compiler.load_library(folder / "emulator.cpp", *_FLAGS).invoke
        self.invoke.restype = ctypes.c_char_p

    def __call__(self, name, arguments, tensors):
        if failure := self.invoke(name.encode(), (ctypes.c_char_p * len(arguments))(*arguments)):
            raise KernelFault(failure.decode())


class Sanitized:
    """Calls `invoke` in a program of its own, on copies of the tensors' storage."""

    def __init__(self, text, folder, sanitizer, *flags):
        if not shutil.which("g++"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("the sanitizer builds need g++")
        source, self.command = folder / "program.cpp", [folder / "program"]
        source.write_text(text + (NATIVE / "replay.h").read_text())
        checks = [f"-fsanitize={SANITIZERS[sanitizer]}", "-fno-sanitize-recover=all"]
        build = ["g++", "-std=c++17", "-pthread", *_FLAGS, *checks, *flags, source, "-o", *self.command]
        subprocess.run(build, check=True)
        # g++'s sanitizers crash at start-up where the kernel randomises addresses with 32 bits.
        fixed_addresses = ["setarch", platform.machine(), "-R"]
        if shutil.which("setarch") and subprocess.run([*fixed_addresses, "true"]).returncode == 0:
            self.command = fixed_addresses + self.command

    def __call__(self, name, arguments, tensors, **environment):
        storages = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in tensors}
        blocks = [*arguments, *(ctypes.string_at(start, s.nbytes()) for start, s in storages.items())]
        targets = {}
        for tensor in tensors:
            start = tensor.untyped_storage().data_ptr()
            targets[tensor.data_ptr()] = (
                len(arguments) + list(storages).index(start),
                tensor.data_ptr() - start,
            )
        pointers = [
            struct.pack("4Q", index, 8 * word, *targets[value])
            for index, argument in enumerate(arguments)
            for word, value in enumerate(struct.unpack_from(f"{len(argument) // 8}Q", argument))
            if value in targets
        ]
        sized = [struct.pack("Q", len(block)) + block for block in blocks]
        job = b"".join([struct.pack("Q", len(blocks)), *sized, struct.pack("Q", len(pointers)), *pointers])
        options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0"}
        result = subprocess.run(
            [*self.command, name], input=job, capture_output=True, env=os.environ | options | environment
        )
        if result.returncode:
            raise KernelFault(result.stderr.decode()[:3000])
        offset = sum(map(len, arguments))
        for start, storage in storages.items():
            ctypes.memmove(start, result.stdout[offset : offset + storage.nbytes()], storage.nbytes())
            offset += storage.nbytes()


def launch_on(runner, launch, tensors=()):
    values = np.uint32(launch.grid), np.uint32(launch.block), *launch.arguments
    runner(launch.kernel, [value.tobytes() for value in values], tensors)


class EmulatedCuda:
    """A backend for CPU tensors that runs the CUDA launch plans."""

    def __init__(self, runner, family="shipped"):
        self.runner, self.tiles = runner, FAMILIES[family]

    def forward(self, *given):
        self._run(cuda_plan.forward(*given, tile=self.tiles[0]), given)

    def backward(self, *given):
        self._run(cuda_plan.backward(*given, tile=self.tiles[1]), given)

    def _run(self, launch, given):
        launch_on(self.runner, launch, [value for value in given if isinstance(value, torch.Tensor)])
