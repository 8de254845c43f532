"""Steps under torch.profiler, with a range for each step and phase, and on request for each module."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from .modules import Modules, hook_every_module


class Profile:
    def __init__(self, with_modules: bool) -> None:
        """Hooks on the modules stay until the process ends, so a profile with them must be its last."""
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if torch.cuda.is_initialized() else [])]
        self._profiler = profile(activities=activities, record_shapes=True, profile_memory=True)
        self._step: list[Any] = []  # the open ranges: the step's, then its phase's
        self._phase = ""
        self._open_modules: dict[int, list[Any]] = {}  # by thread
        if with_modules:
            self._modules = Modules()
            hook_every_module(self._enter_module, self._leave_module)
        self._profiler.start()

    def begin_step(self, phase: str) -> None:
        self._step, self._phase = [_begin("step"), _begin(f"phase: {phase}")], phase

    def enter(self, phase: str) -> None:
        if self._step and phase != self._phase:
            _end(self._step.pop())
            self._step.append(_begin(f"phase: {phase}"))
            self._phase = phase

    def end_step(self) -> None:
        while self._step:
            _end(self._step.pop())

    def save(self, path: str) -> list[str]:
        """Returns the names of the autograd Functions that are not torch's own."""
        self._profiler.stop()
        self._profiler.export_chrome_trace(path)
        functions = _subclasses(torch.autograd.Function)
        return sorted({one.__name__ for one in functions if one.__module__.partition(".")[0] != "torch"})

    def _enter_module(self, module: Any, _inputs: Any) -> None:
        stack = self._open_modules.setdefault(threading.get_ident(), [])
        stack.append((module, _begin(f"module: {self._modules.name_of(module)}")))

    def _leave_module(self, module: Any, _inputs: Any, _output: Any) -> None:
        stack = self._open_modules.get(threading.get_ident(), [])
        while any(one is module for one, _ in stack):  # more than one if an inner module raised
            _end(stack.pop()[1])


def _begin(name: str) -> Any:
    opened = record_function(name)
    opened.__enter__()
    return opened


def _end(opened: Any) -> None:
    opened.__exit__(None, None, None)


def _subclasses(kind: Any) -> list[type]:
    return [found for child in kind.__subclasses__() for found in (child, *_subclasses(child))]
