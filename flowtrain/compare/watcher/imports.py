"""Make the script import its own side's revision, and act as soon as it has imported a library."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any

from .protocol import Job, is_under

_real_folder = lru_cache(maxsize=None)(os.path.realpath)


class Imports:
    """An editable install, or an absolute path on sys.path, would give both sides the user's working tree."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._actions: dict[str, Callable[[], None]] = {}
        self._asking: set[tuple[int, str]] = set()
        sys.path[:] = [self._in_the_copy(folder) or folder for folder in sys.path]
        sys.meta_path.insert(0, self)

    def after(self, module: str, action: Callable[[], None]) -> None:
        """Acts once the script imports the module, since it may first set variables that the module reads."""
        if module in sys.modules:
            action()
        else:
            self._actions[module] = action

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        question = threading.get_ident(), name
        if question in self._asking:  # another finder that also asks all the rest
            return None
        self._asking.add(question)
        try:
            finders = [one for one in sys.meta_path if one is not self and hasattr(one, "find_spec")]
            spec = next(filter(None, (one.find_spec(name, path, target) for one in finders)), None)
        finally:
            self._asking.remove(question)
        if spec and spec.has_location and (twin := self._in_the_copy(str(spec.origin))):
            spec = self._spec_of(name, twin)
        if spec and spec.loader and name in self._actions:
            self._act_after(name, spec.loader)
        return spec

    def _in_the_copy(self, path: str) -> str | None:
        """The side's own version of a path in the user's project. None for any other path."""
        if not os.path.isabs(path):
            return None
        folder, name = os.path.split(path)
        real, job = os.path.realpath(path) if "." not in name else f"{_real_folder(folder)}/{name}", self._job
        if not is_under(real, job.original) or any(is_under(real, one) for one in (job.scratch, *job.shared)):
            return None
        is_installed = "/site-packages/" in real[len(job.original) :] + "/"
        return None if is_installed else job.copy + real[len(job.original) :]

    def _spec_of(self, name: str, twin: str) -> ModuleSpec | None:
        if os.path.isfile(twin):
            return spec_from_file_location(name, twin)
        folder = os.path.dirname(twin)
        is_package = os.path.basename(twin).startswith("__init__.")
        if spec := PathFinder.find_spec(name, [os.path.dirname(folder) if is_package else folder]):
            return spec
        raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)

    def _act_after(self, name: str, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and name in self._actions:
                self._actions.pop(name)()

        loader.exec_module = execute_and_act
