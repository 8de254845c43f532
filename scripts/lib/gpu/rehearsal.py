"""Makes the CPU stand in for a GPU: emulated CUDA kernels, the GPU's routes, and replayed operators."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from flowtrain.ops import convolution, cuda_plan, routes
from flowtrain.ops.backends import IMPLEMENTATIONS
from lib import fake_graphs
from lib.emulator import EmulatedCuda, Library, emulator_text

DTYPES = (torch.float32, torch.bfloat16, torch.float64)  # float16 would only add to the emulator's build


def emulate_the_kernels(dtypes: Sequence[torch.dtype] = DTYPES) -> None:
    """They take the place of the CPU's correlation."""
    kernels = [kernel for dtype in dtypes for kernel in cuda_plan.kernels(dtype)]
    backends: dict[str, Any] = IMPLEMENTATIONS
    backends["cpu"] = EmulatedCuda(Library(emulator_text(kernels)))


def stand_in_for_a_gpu() -> None:
    """For the rest of the process. float64 keeps the CPU's routes, since the steps take it as the truth."""
    emulate_the_kernels()
    vars(torch.cuda).update(fake_graphs.stand_ins(), Event=_Event)
    vars(routes)["is_on_accelerator"] = lambda tensor: tensor.dtype != torch.float64
    # Winograd's kernel is no operator that could be replayed.
    vars(convolution)["can_build"] = lambda *_: False


class _Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._seconds = 0.0

    def record(self) -> None:
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, later: "_Event") -> float:
        return 1e3 * (later._seconds - self._seconds)
