"""Start, freeze and end the processes of a command, and leave nothing of them behind."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import psutil

from flowtrain.errors import FlowtrainError

_WRAPPERS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "make", "just")


class Scratch:
    """A temporary folder. Another process removes it, so that it goes even if this one is killed."""

    def __enter__(self) -> "Scratch":
        if sys.platform != "linux":
            raise FlowtrainError("watching a command needs Linux")
        try:
            self.folder = Path(tempfile.mkdtemp(prefix="flowtrain-")).resolve()
        except OSError as error:
            raise FlowtrainError(f"no temporary folder can be made: {error}; set TMPDIR") from error
        # Each keeper holds this pipe too, so the folder outlives every process that writes to it.
        waits_on, self.lease = os.pipe()
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; rm -rf -- "$0"', self.folder],
            stdin=waits_on,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(waits_on)
        self.trees: set[ProcessTree] = set()
        return self

    def __exit__(self, *_: object) -> None:
        with _uninterrupted():
            for tree in list(self.trees):
                tree.end()
            os.close(self.lease)
            self._janitor.wait()


class ProcessTree:
    """A command and all that it starts. Their output goes to `folder`/log."""

    def __init__(
        self,
        command: Sequence[str],
        cwd: Path,
        environment: Mapping[str, str],
        folder: Path,
        scratch: Scratch,
    ) -> None:
        self._folder, self._scratch = folder, scratch
        self.groups: set[int] = set()
        self._top: int | None = None  # whose exit code counts
        with (folder / "log").open("ab") as log:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py"), folder, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=cwd,
                env=environment,
                pass_fds=[scratch.lease],
                start_new_session=True,  # Ctrl-C reaches flowtrain alone, which ends the others
            )
        scratch.trees.add(self)

    @property
    def is_gone(self) -> bool:
        return self._keeper.poll() is not None

    @property
    def exit_code(self) -> int | None:
        """None while the command runs."""
        try:
            top = self._top or int((self._folder / "command").read_text())
            return int((self._folder / f"exit-{top}").read_text())
        except FileNotFoundError:
            return None

    def members(self) -> list[psutil.Process]:
        try:
            return psutil.Process(self._keeper.pid).children(recursive=True)
        except psutil.NoSuchProcess:
            return []

    def drop_wrappers_of(self, process: int) -> None:
        """A shell must never reach its next line, which may copy a ten-step checkpoint over a real one."""
        with suppress(psutil.Error):
            line = [psutil.Process(process), *psutil.Process(process).parents()]
            line = list(takewhile(lambda one: one.pid != self._keeper.pid, line))
            kept = list(takewhile(lambda one: Path(one.exe()).name not in _WRAPPERS, line))
            self._top = kept[-1].pid
            for wrapper in reversed(line[len(kept) :]):  # or the death of one would move the next one on
                wrapper.kill()

    def find_groups(self) -> None:
        """torchrun gives each rank a process group of its own."""
        self.groups = set()
        for member in self.members():
            with suppress(ProcessLookupError):
                self.groups.add(os.getpgid(member.pid))

    def freeze(self) -> None:
        """So that no thread or loader worker of it runs in the other side's turn."""
        for group in self.groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGSTOP)

    def end(self) -> None:
        assert self._keeper.stdin is not None
        self.groups = set()
        self._keeper.stdin.close()
        self._keeper.wait()
        self._scratch.trees.discard(self)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cut the clean-up short."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
