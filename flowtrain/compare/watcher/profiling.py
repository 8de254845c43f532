"""Steps under torch.profiler, with a range for each step and phase, and on request for each module."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from .modules import Modules, hook_every_module


class Profile:
    def __init__(self, with_modules: bool) -> None:
        """Hooks on the modules stay until the process ends, so a profile with them must be its last."""
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if torch.cuda.is_initialized() else [])]
        self._profiler = profile(activities=activities, record_shapes=True, profile_memory=True)
        self._step_range, self._phase_range = ExitStack(), ExitStack()
        self._phase: str | None = None  # None between steps
        self._open_modules: dict[int, list[Any]] = {}  # by thread
        if with_modules:
            self._modules = Modules()
            hook_every_module(self._enter_module, self._leave_module)
        self._profiler.start()

    def begin_step(self, phase: str) -> None:
        self._step_range.enter_context(record_function("step"))
        self._phase = ""
        self.enter(phase)

    def enter(self, phase: str) -> None:
        if self._phase not in (None, phase):
            self._phase_range.close()
            self._phase_range.enter_context(record_function(f"phase: {phase}"))
            self._phase = phase

    def end_step(self) -> None:
        self._phase_range.close()
        self._step_range.close()
        self._phase = None

    def save(self, path: str) -> list[str]:
        """Returns the names of the autograd Functions that are not torch's own."""
        self._profiler.stop()
        self._profiler.export_chrome_trace(path)
        functions = _subclasses(torch.autograd.Function)
        return sorted({one.__name__ for one in functions if one.__module__.partition(".")[0] != "torch"})

    def _enter_module(self, module: Any, _inputs: Any) -> None:
        stack = self._open_modules.setdefault(threading.get_ident(), [])
        stack.append((module, record_function(f"module: {self._modules.name_of(module)}").__enter__()))

    def _leave_module(self, module: Any, _inputs: Any, _output: Any) -> None:
        stack = self._open_modules.get(threading.get_ident(), [])
        while any(one is module for one, _ in stack):  # more than one if an inner module raised
            stack.pop()[1].__exit__(None, None, None)


def _subclasses(kind: Any) -> list[type]:
    return [found for child in kind.__subclasses__() for found in (child, *_subclasses(child))]
