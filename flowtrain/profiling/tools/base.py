"""What hooks/profilers.py asks of each profiler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

UNAVAILABLE = "unavailable"


class Tool(ABC):
    @abstractmethod
    def start(self) -> None: ...

    def begin_step(self) -> None:  # noqa: B027
        pass

    def begin_phase(self, phase: str) -> None:  # noqa: B027
        pass

    def needs_more_time(self) -> bool:
        """Whether to keep this tool running after the profiled steps."""
        return False

    def after_other_tools(self) -> None:  # noqa: B027
        """Called when other tools have ended. Writing their reports has paused the training."""

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def report(self, folder: Path, steps: int) -> str:
        """Writes any files of its own, and returns a short summary."""


class Ranges:
    """A range named "step", with one named "phase: NAME" inside it, opened by `open_range`."""

    def __init__(self, open_range: Callable[[str], AbstractContextManager[Any]]) -> None:
        self._open_range = open_range
        self._step, self._phase = ExitStack(), ExitStack()

    def begin_step(self) -> None:
        self.close()
        self._step.enter_context(self._open_range("step"))

    def begin_phase(self, phase: str) -> None:
        self._phase.close()
        if phase != "other":
            self._phase.enter_context(self._open_range(f"phase: {phase}"))

    def close(self) -> None:
        self._phase.close()
        self._step.close()
