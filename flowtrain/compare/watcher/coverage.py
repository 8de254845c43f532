"""Note which files the script uses, so that a change to another one can be pointed out."""

from __future__ import annotations

import inspect
import os
import sys
from types import FrameType
from typing import Any

from .protocol import Job


class FilesUsed:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._opened: set[str] = set()
        self._called: set[str] = set()
        sys.addaudithook(self._note_opening)

    def describe(self) -> dict[str, Any]:
        # Through `__dict__`, since a lazy module would answer `getattr` by importing things.
        files = {
            name: getattr(one, "__dict__", {}).get("__file__") for name, one in sys.modules.copy().items()
        }
        with open("/proc/self/maps", errors="replace") as maps:
            libraries = {line.split(maxsplit=5)[-1].strip() for line in maps if ".so" in line}
        return {
            "modules": {name: os.path.abspath(file) for name, file in files.items() if isinstance(file, str)},
            "opened": sorted(self._opened),
            "called": sorted(self._called),
            "libraries": sorted(libraries),
        }

    def _note_opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            self._opened.add(os.path.abspath(os.fsdecode(arguments[0])))

    def note_call(self, frame: FrameType, _event: str, _argument: Any) -> None:
        file = frame.f_code.co_filename
        if file.startswith(self._job.copy) and file not in self._called and not _is_importing(frame):
            self._called.add(file)


def _is_importing(frame: FrameType | None) -> bool:
    while frame:
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if not is_function and frame.f_globals.get("__name__") != "__main__":
            return True
        frame = frame.f_back
    return False
