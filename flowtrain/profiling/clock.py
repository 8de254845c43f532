"""Split an epoch's time into phases that add up to the whole."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from flowtrain.profiling.phases import PHASES
from flowtrain.profiling.timelines import Timeline


@dataclass
class EpochTimes:
    phase_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    step_seconds: list[float] = field(default_factory=list)  # warm-up steps are not among them

    def add(self, later: "EpochTimes") -> None:
        for name, seconds in later.phase_seconds.items():
            self.phase_seconds[name] = self.phase_seconds.get(name, 0.0) + seconds
        self.step_seconds += later.step_seconds


class PhaseClock:
    """At any moment exactly one phase is running, so no time is lost or counted twice.

    Marks are read once the timeline has passed them. Only `take_times` waits for it.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._phase = "other"
        self._step: int | None = None  # counts from the epoch's first timed step
        self._times = EpochTimes()
        # Each entry: a mark, and the phase and step that begin at it.
        self._marks: deque[tuple[Any, str, int | None]] = deque()
        self._listeners: list[Callable[[str], None]] = []
        self._enter("other")

    @contextmanager
    def announcing(self, listener: Callable[[str], None]) -> Iterator[None]:
        """Calls `listener` with each phase as it begins."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer = self._phase
        # A warm-up step is set apart whole.
        self._enter(outer if outer == "warmup" else name)
        try:
            yield
        finally:
            self._enter(outer)

    @contextmanager
    def step(self, warmup: bool = False) -> Iterator[None]:
        if not warmup:
            self._step = len(self._times.step_seconds)
            self._times.step_seconds.append(0.0)
        self._enter("warmup" if warmup else "other")
        try:
            yield
        except BaseException:
            if self._step is not None:  # a step that was given up is not among the steps
                self._marks = deque(
                    (*mark[:2], None if mark[2] == self._step else mark[2]) for mark in self._marks
                )
                self._times.step_seconds.pop()
            raise
        finally:
            self._step = None
            self._enter("other")
        self._read_marks()

    def take_times(self) -> EpochTimes:
        """Return the times since the last call. The next stretch begins at the very mark that ends this."""
        self._enter("other")
        self._timeline.wait_for(self._marks[-1][0])
        self._read_marks()
        times, self._times = self._times, EpochTimes()
        return times

    def _enter(self, phase: str) -> None:
        self._phase = phase
        self._marks.append((self._timeline.mark(), phase, self._step))
        sys.audit("flowtrain.phase", phase)  # for `time` and `compare`, which listen in
        for listener in self._listeners:
            listener(phase)

    def _read_marks(self) -> None:
        while len(self._marks) > 1 and self._timeline.has_passed(self._marks[1][0]):
            start, phase, step = self._marks.popleft()
            seconds = self._timeline.seconds_between(start, self._marks[0][0])
            self._times.phase_seconds[phase] += seconds
            if step is not None:
                self._times.step_seconds[step] += seconds
