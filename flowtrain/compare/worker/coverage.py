"""Which of a revision's files a trial uses, so that a change to another can be pointed out."""

import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any


class FilesUsed:
    """Kernels and configs count when they are opened, and Python when one of its functions is called."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._paths: set[str] = set()
        sys.addaudithook(self._note_opening)

    def watch_calls(self) -> None:
        sys.settrace(self._note_call)

    def finish(self) -> list[str]:
        sys.settrace(None)
        prefix = f"{self._checkout}{os.sep}"
        return sorted(path.removeprefix(prefix) for path in self._paths if path.startswith(prefix))

    def _note_opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not str(arguments[0]).endswith((".py", ".pyc")):
            self._paths.add(str(arguments[0]))

    def _note_call(self, frame: FrameType, _event: str, _argument: Any) -> None:
        self._paths.add(frame.f_code.co_filename)
