"""Freeze and end a command together with every process that it starts."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

_WRAPPERS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "make", "just")


class ProcessTree:
    """The processes run under supervisor.py, which holds the descriptor `lease`. They print to folder/log."""

    def __init__(
        self, command: Sequence[str], cwd: Path, variables: Mapping[str, str], folder: Path, lease: int
    ) -> None:
        self.folder = folder
        self.groups: set[int] = set()
        self._top: int | None = None  # the process whose exit code counts
        with (folder / "log").open("ab") as log:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", Path(__file__).with_name("supervisor.py"), folder, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=cwd,
                env=variables,
                pass_fds=[lease],
                start_new_session=True,  # Ctrl-C reaches flowtrain alone, which ends the others
            )

    @property
    def is_gone(self) -> bool:
        return self._supervisor.poll() is not None

    @property
    def exit_code(self) -> int | None:
        """Returns None while the command runs."""
        with suppress(FileNotFoundError):
            top = self._top or int((self.folder / "command").read_text())
            return int((self.folder / f"exit-{top}").read_text())
        return None

    def members(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self._supervisor.pid).children(recursive=True)
        return []

    def drop_wrappers_of(self, pid: int) -> None:
        """Kills the shells above it, whose next line might copy a ten-step checkpoint over a real one."""
        with suppress(psutil.Error):
            line = [psutil.Process(pid), *psutil.Process(pid).parents()]
            line = list(takewhile(lambda one: one.pid != self._supervisor.pid, line))
            kept = list(takewhile(lambda one: Path(one.exe()).name not in _WRAPPERS, line))
            self._top = kept[-1].pid
            for wrapper in reversed(line[len(kept) :]):  # outermost first, or it would go on to its next line
                wrapper.kill()

    def find_groups(self) -> None:
        """There may be several, since torchrun gives each rank a process group of its own."""
        for member in self.members():
            with suppress(ProcessLookupError):
                self.groups.add(os.getpgid(member.pid))

    def freeze(self) -> None:
        """Keeps its threads and loader workers from running in the other side's turn."""
        for group in self.groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGSTOP)

    def end(self) -> None:
        self.groups = set()
        assert self._supervisor.stdin is not None
        self._supervisor.stdin.close()
        self._supervisor.wait()
