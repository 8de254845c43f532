"""Runs the kernels' own text under sanitizers."""

import ctypes
import os
import platform
import shutil
import struct
import subprocess
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from lib.emulator import FLAGS, EmulatedCuda, KernelFault

from flowtrain.ops import cuda_plan
from flowtrain.ops.cuda_tiles import Tile, WindowedTile
from flowtrain.ops.sources import ELEMENT_TYPES

NATIVE = Path(__file__).with_name("native")
SANITIZERS = {"memory": "address,undefined", "thread": "thread"}
EVERY_KERNEL = [kernel for dtype in ELEMENT_TYPES for kernel in cuda_plan.kernels(dtype)]
# The tiles that make the plans choose each family of kernels, however small the image.
FAMILIES = {
    family: {
        way: tuple(replace(one, min_pixels=0) for one in tiles if isinstance(one, kinds))
        for way, tiles in cuda_plan.TILES.items()
    }
    for family, kinds in {"tiled": (Tile, WindowedTile), "windowed": WindowedTile, "general": ()}.items()
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def emulated(runner, family):
    return EmulatedCuda(runner, FAMILIES[family])


def inputs(backend, shape, dtype=torch.float64):
    device = "cuda" if backend == "cuda" else "cpu"
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for _ in range(2)]


class Sanitized:
    """Calls `invoke` in a program of its own, on copies of the tensors' storage."""

    def __init__(self, text, folder, sanitizer, *flags):
        if not shutil.which("g++"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("the sanitizer builds need g++")
        source, self.command = folder / "program.cpp", [folder / "program"]
        self._process, self._log = None, folder / "log"
        source.write_text(text + (NATIVE / "replay.h").read_text())
        checks = [f"-fsanitize={SANITIZERS[sanitizer]}", "-fno-sanitize-recover=all"]
        unoptimized = [*FLAGS, "-O0"]  # Building takes far longer than the small cases take to run.
        build = ["g++", "-std=c++17", "-pthread", *unoptimized, *checks, *flags, source, "-o", *self.command]
        subprocess.run(build, check=True)
        # g++'s sanitizers crash at start-up where the kernel randomises addresses with 32 bits.
        fixed_addresses = ["setarch", platform.machine(), "-R"]
        if shutil.which("setarch") and subprocess.run([*fixed_addresses, "true"]).returncode == 0:
            self.command = fixed_addresses + self.command

    def __call__(self, name, arguments, tensors):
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
        with nullcontext() if self._process else self.running():
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{name}\n".encode() + job)
                self._process.stdin.flush()
            output = self._process.stdout.read(sum(map(len, blocks)))
            if len(output) < sum(map(len, blocks)):
                raise self._fault()
        offset = sum(map(len, arguments))
        for start, storage in storages.items():
            ctypes.memmove(start, output[offset : offset + storage.nbytes()], storage.nbytes())
            offset += storage.nbytes()

    @contextmanager
    def running(self, **environment):
        """Calls made meanwhile share one process. Making its fibers takes TSan longer than a kernel does."""
        options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0"}
        with self._log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(self.command, env=os.environ | options | environment, **pipes)
        try:
            yield
        finally:
            process, self._process = self._process, None
            process.communicate()
        if process.returncode:
            raise self._fault()

    def _fault(self):
        return KernelFault(self._log.read_text(errors="replace")[:3000])
