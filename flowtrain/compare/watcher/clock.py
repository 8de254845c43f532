"""Split steps into phases that add up to the whole."""

from __future__ import annotations

import glob
import time
from contextlib import suppress
from typing import Any

import torch

from .steps import is_capturing

_NUMBERS_A_THREAD = 2**15  # the fewest for which torch uses one
_QUICK_SECONDS, _QUICK_IN_A_ROW, _LONGEST_RUN_UP_SECONDS = 0.0003, 8, 0.02


def run_up() -> None:
    """Before a turn on a CPU. Threads that wake together share a core at first, so wait until they spread."""
    time.sleep(0.001)  # lets flowtrain, and the side that is being frozen, leave the cores
    numbers = torch.empty(_NUMBERS_A_THREAD * torch.get_num_threads(), device="cpu")
    quick, deadline = 0, time.perf_counter() + _LONGEST_RUN_UP_SECONDS
    while quick < _QUICK_IN_A_ROW and (start := time.perf_counter()) < deadline:
        numbers.fill_(1)
        quick = quick + 1 if time.perf_counter() - start < _QUICK_SECONDS else 0


class Clock:
    """Times one turn. The host runs ahead of a GPU, so there the marks are events in the device's queue."""

    def __init__(self, phase: str) -> None:
        self._on_gpu = torch.cuda.is_initialized()
        self._phase = phase
        self._steps: list[tuple[list[tuple[Any, str]], Any, float]] = []  # marks, end, and CPU seconds
        self._queued_seconds = _queued_seconds()
        self._cpu_seconds = time.process_time()
        self._marks = [(self._now(), phase)]

    def enter(self, phase: str) -> None:
        if phase != self._phase and not (self._on_gpu and is_capturing()):
            self._phase = phase
            self._marks.append((self._now(), phase))

    def end_step(self) -> int:
        """Returns how many steps the turn has had."""
        end, before, self._cpu_seconds = self._now(), self._cpu_seconds, time.process_time()
        self._steps.append((self._marks, end, self._cpu_seconds - before))
        self._marks = [(end, self._phase)]
        return len(self._steps)

    def read(self) -> list[dict[str, Any]]:
        if self._on_gpu:
            torch.cuda.synchronize()
        steps = []
        for marks, end, cpu_seconds in self._steps:
            phases: dict[str, float] = {}
            for (start, phase), (stop, _) in zip(marks, [*marks[1:], (end, "")]):
                seconds = start.elapsed_time(stop) / 1000 if self._on_gpu else stop - start
                phases[phase] = phases.get(phase, 0.0) + seconds
            steps.append(
                {"seconds": sum(phases.values()), "cpu_seconds": cpu_seconds, "phase_seconds": phases}
            )
        return steps

    def queued_seconds(self) -> float:
        """How long threads have waited for a core in this turn."""
        return max(0.0, _queued_seconds() - self._queued_seconds)

    def _now(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


def _queued_seconds() -> float:
    nanoseconds = 0
    for path in glob.glob("/proc/self/task/*/schedstat"):
        with suppress(OSError), open(path, "rb") as file:  # the thread may have ended
            nanoseconds += int(file.read().split()[1])
    return nanoseconds / 1e9
