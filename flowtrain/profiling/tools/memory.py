"""How much memory each phase leaves in use, and which Python lines hold on to more."""

import tracemalloc
from collections import defaultdict
from pathlib import Path

import psutil
import torch

from flowtrain.allocator import heap_bytes_in_use
from flowtrain.columns import align
from flowtrain.profiling.phases import PHASES, spoken
from flowtrain.profiling.tools.base import UNAVAILABLE, Tool
from flowtrain.units import size

_LINES = 5


class Memory(Tool):
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._phase = "other"
        self._readings: defaultdict[str, list[tuple[int | None, ...]]] = defaultdict(list)
        self._process = psutil.Process()

    def start(self) -> None:
        self._was_tracing = tracemalloc.is_tracing()
        tracemalloc.start()
        self._before = tracemalloc.take_snapshot()

    def begin_phase(self, phase: str) -> None:
        if self._phase != "other":
            on_gpu = torch.cuda.memory_allocated(self._device) if self._device.type == "cuda" else None
            self._readings[self._phase].append((heap_bytes_in_use(), self._process.memory_info().rss, on_gpu))
        self._phase = phase

    def stop(self) -> None:
        self._after = tracemalloc.take_snapshot()
        if not self._was_tracing:
            tracemalloc.stop()

    def report(self, folder: Path, steps: int) -> str:
        rows = [["most at the end of", "heap in use", "resident", "GPU tensors"]]
        for phase in (phase for phase in PHASES if phase in self._readings):
            columns = (
                [n for n in column if n is not None] for column in zip(*self._readings[phase], strict=True)
            )
            rows.append(
                [spoken(phase), *(size(max(column)) if column else UNAVAILABLE for column in columns)]
            )
        grown = [
            [size(line.size_diff), f"{line.traceback[0].filename}:{line.traceback[0].lineno}"]
            for line in self._after.compare_to(self._before, "lineno")
            if line.size_diff > 0 and line.traceback[0].filename not in (__file__, tracemalloc.__file__)
        ]
        held = align(
            [["still held", "Python and NumPy memory taken in the window, by line"], *grown[:_LINES]], "><"
        )
        return "\n".join([*align(rows, "<>>>"), *held])
