"""Run the chosen profilers for a window of steps."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import torch

from flowtrain.atomic import write_bytes
from flowtrain.errors import require, require_choice
from flowtrain.hooks.base import Hook
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.tools.base import Tool
from flowtrain.profiling.tools.gpu_state import GpuState
from flowtrain.profiling.tools.memory import Memory
from flowtrain.profiling.tools.nvtx import Nvtx
from flowtrain.profiling.tools.python_calls import PythonCalls
from flowtrain.profiling.tools.torch_trace import TorchTrace

# They start in this order and stop in reverse, so that the finer ones do not see the others do so.
_TOOLS: dict[str, Callable[[torch.device], Tool]] = {
    "gpu": GpuState,
    "nvtx": Nvtx,
    "torch": TorchTrace,
    "memory": Memory,
    "python": lambda _: PythonCalls(),
}
_USUAL_START = 50  # the generator has made its textures by then
log = logging.getLogger(__name__)


@dataclass
class ProfileConfig:
    tools: list[str] = field(default_factory=list)
    start: int | None = None  # steps done before the window; None: 50, or fewer in a short run
    steps: int = 5

    def __post_init__(self) -> None:
        for tool in self.tools:
            require_choice("profile.tools", tool, list(_TOOLS))
        require(self.start is None or self.start >= 0, "profile.start", "0 or more", self.start)
        require(self.steps > 0, "profile.steps", "1 or more", self.steps)

    def window(self, run_steps: int, steps_done: int) -> range:
        """The steps to profile: none if no tool is chosen, or if a resumed run is past their start."""
        if not self.tools:
            return range(0)
        usual = max(steps_done, min(steps_done + _USUAL_START, run_steps - self.steps))
        start = usual if self.start is None else self.start
        if start < steps_done or steps_done == run_steps:
            return range(0)
        require(start < run_steps, "profile.start", f"under train.steps, {run_steps}", start)
        return range(start, min(start + self.steps, run_steps))


class ProfilerHook(Hook):
    """Writes each tool's summary to `folder`/NAME.txt, and prints it."""

    def __init__(
        self,
        tools: list[str],
        window: range,
        folder: Path,
        clock: PhaseClock,
        device: torch.device,
        steps_done: int,
    ) -> None:
        self._steps_done = steps_done
        self._tools = {name: make(device) for name, make in _TOOLS.items() if name in tools}
        self._window, self._folder, self._clock = window, folder, clock
        self._running: dict[str, Tool] = {}
        self._listening = ExitStack()
        self._steps = 0  # begun since the window's start

    def before_training(self) -> None:
        self.after_step(self._steps_done)

    def after_step(self, step: int) -> None:
        if step == self._window.start:
            for name, tool in self._tools.items():
                tool.start()
                self._running[name] = tool
            self._listening.enter_context(self._clock.announcing(self._begin_phase))
        if step >= self._window.stop:
            self._finish([name for name, tool in self._running.items() if not tool.needs_more_time()])
        if self._running:
            self._steps += 1
            for tool in self._running.values():
                tool.begin_step()

    def close(self) -> None:
        """A run that stops inside the window still gets what was recorded."""
        self._finish(list(self._running))

    def _finish(self, names: list[str]) -> None:
        tools = {name: self._running.pop(name) for name in names}
        if not self._running:
            self._listening.close()
        with ExitStack() as stopping:
            for tool in tools.values():
                stopping.callback(tool.stop)
        for name, tool in tools.items() if self._steps else ():
            self._folder.mkdir(exist_ok=True)
            span = f"steps {self._window.start + 1} to {self._window.start + self._steps}"
            summary = f"profile={name}, {span}\n{tool.report(self._folder, self._steps)}\n"
            write_bytes(self._folder / f"{name}.txt", summary.encode(errors="replace"))
            log.info("%s", summary)
        for tool in self._running.values() if tools else ():
            tool.after_other_tools()

    def _begin_phase(self, phase: str) -> None:
        for tool in self._running.values():
            tool.begin_phase(phase)
