"""Split steps into phases that add up to the whole."""

from __future__ import annotations

import time
from typing import Any

import torch

from .cores import queued_seconds
from .steps import is_capturing


class Clock:
    """Times one turn. The host runs ahead of a GPU, so there the marks are events in the device's queue."""

    def __init__(self, phase: str) -> None:
        self._on_gpu = torch.cuda.is_initialized()
        self._phase = phase
        self._steps: list[tuple[list[tuple[Any, str]], Any, float]] = []  # marks, end, and CPU seconds
        self._queued_seconds = queued_seconds()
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
            whole = sum(phases.values())
            steps.append({"seconds": whole, "cpu_seconds": cpu_seconds, "phase_seconds": phases})
        return steps

    def queued_seconds(self) -> float:
        """How long threads have waited for a core in this turn."""
        return max(0.0, queued_seconds() - self._queued_seconds)

    def _now(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event
