"""Start, freeze and end the processes of a comparison, and leave nothing of them behind."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowtrain.compare import worker
from flowtrain.compare.repository import Revision
from flowtrain.compare.worker.channel import Channel
from flowtrain.errors import FlowtrainError

# Replacing sys.path[0] keeps the current directory's flowtrain out.
_START = (
    "import sys; sys.path[0] = sys.argv[2]; from flowtrain_worker.launcher import main; "
    "main(int(sys.argv[1]), sys.argv[2], sys.argv[3] == 'True')"
)
_IMPORT_SECONDS = 600  # torch, on a cold network file system
_LONGEST_SOCKET_FOLDER = 64  # loader workers put sockets in TMPDIR, and their paths hold 108 bytes


@dataclass(frozen=True)
class Side:
    name: str  # "A" or "B"
    revision: Revision
    checkout: Path


class SideError(FlowtrainError):
    """A revision does not run."""

    def __init__(self, side: Side, fault: str) -> None:
        super().__init__(f"{side.name}, {side.revision.label}, {fault}")
        self.side, self.fault = side, fault


class Launcher:
    """Owns a scratch folder, and the process that trials are forked from."""

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.preloads = True
        self._process: subprocess.Popen[bytes] | None = None
        self._trials = 0

    def __enter__(self) -> "Launcher":
        try:
            self.scratch = Path(tempfile.mkdtemp(prefix="flowtrain-")).resolve()
        except OSError as error:
            raise FlowtrainError(f"no temporary folder can be made: {error}; set TMPDIR") from error
        return self

    def __exit__(self, *_: object) -> None:
        with _uninterrupted():
            self._stop()
            shutil.rmtree(self.scratch, ignore_errors=True)

    def stop_preloading(self) -> None:
        """Later trials import torch themselves."""
        self._stop()
        self.preloads = False

    @contextmanager
    def trial(self, side: Side, job: dict[str, Any]) -> Iterator["Trial"]:
        if not (side.checkout / "flowtrain" / "training" / "run.py").is_file():
            raise SideError(side, "holds no flowtrain that can train")
        self._start()
        self._trials += 1
        folder = self.scratch / f"trial-{self._trials:06d}"
        folder.mkdir()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._ask(
                    {**job, "checkout": side.checkout, "run_dir": folder / "run", "log": folder / "log"}
                )
                socket.send_fds(self._channel.connection, [b"."], [theirs.fileno()])
            trial = Trial(side, self._answer(), Channel(ours), folder / "log", self)
            try:
                yield trial
            except Exception:
                trial.end()
                raise
            trial.end()  # not after Ctrl-C, which may have cut a message: the launcher's end does it then
        shutil.rmtree(folder, ignore_errors=True)

    def end(self, process: int) -> int:
        return int(self._ask({"end": process}))

    def _ask(self, request: Any) -> Any:
        with suppress(ConnectionError):
            self._channel.send(request)
        return self._answer()

    def _answer(self) -> Any:
        try:
            return self._channel.receive(_IMPORT_SECONDS)
        except (EOFError, TimeoutError) as error:
            raise FlowtrainError(f"the trials' launcher stopped{_tail(self.scratch / 'log')}") from error

    def _start(self) -> None:
        if self._process:
            return
        source, ignore = Path(worker.__file__).parent, shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, self.scratch / "flowtrain_worker", ignore=ignore, dirs_exist_ok=True)
        environment = dict(os.environ)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        if len(os.fsencode(self.scratch)) <= _LONGEST_SOCKET_FOLDER:
            environment["TMPDIR"] = str(self.scratch)  # a killed trial cannot remove its own files
        ours, theirs = socket.socketpair()
        self._channel, self._is_ready = Channel(ours), False
        with theirs, (self.scratch / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), str(self.scratch), str(self.preloads)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches this process alone, which ends the others
            )
        self._answer()
        self._is_ready = True

    def _stop(self) -> None:
        if self._process is None:
            return
        with self._channel.connection, suppress(OSError, subprocess.TimeoutExpired):
            if self._is_ready:
                self._channel.send("quit")
                self._channel.connection.shutdown(socket.SHUT_WR)
                self._process.wait(30)
        self._process.kill()
        self._process.wait()
        self._process = None


class Trial:
    """One process that trains one side."""

    def __init__(self, side: Side, process: int, channel: Channel, log: Path, launcher: Launcher) -> None:
        self.side = side
        self._process, self._channel, self._log, self._launcher = process, channel, log, launcher
        self._exit_code: int | None = None

    def receive(self) -> Any:
        """Then freezes the process, so that no thread of it spins or reads ahead in the other's turn."""
        try:
            while (message := self._channel.receive(self._launcher.timeout_seconds)) == "alive":
                pass
        except TimeoutError:
            raise SideError(self.side, self._describe_hang()) from None
        except EOFError:
            raise SideError(self.side, self._describe_death()) from None
        if "error" in message:
            raise SideError(self.side, "failed: " + message["error"].replace(f"{self.side.checkout}/", ""))
        self._signal(signal.SIGSTOP)
        return message

    def step(self) -> dict[str, Any]:
        self.send("step")
        return self.receive()

    def ask(self, command: str, **arguments: Any) -> Any:
        self.send(command, **arguments)
        return self.receive()["result"]

    def send(self, command: str, **arguments: Any) -> None:
        with suppress(ConnectionError):  # `receive` explains it
            self._channel.send({"do": command, **arguments})
        self._signal(signal.SIGCONT)

    def end(self) -> int:
        if self._exit_code is None:
            self._signal(signal.SIGKILL)  # even if the launcher is gone
            self._exit_code = self._launcher.end(self._process)
        return self._exit_code

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process, number)

    def _describe_hang(self) -> str:
        self._log.write_bytes(b"")
        with suppress(ProcessLookupError):
            os.kill(self._process, signal.SIGUSR2)
        time.sleep(0.5)
        lines = self._log.read_text(errors="replace").replace(f"{self.side.checkout}/", "").splitlines()
        frames = "".join([f"\n{line}" for line in lines if line.startswith("  File ")][:4])
        return f"hangs: no progress in {self._launcher.timeout_seconds:g} s (--timeout raises the limit)" + (
            f". It was in:{frames}" if frames else ""
        )

    def _describe_death(self) -> str:
        code = self.end()
        cause = f"exited with code {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
        if code == -signal.SIGKILL:
            cause += ", perhaps for lack of memory; both sides are in memory at once"
        return cause + _tail(self._log).replace(f"{self.side.checkout}/", "")


def settle(trials: Sequence[Trial], batches: int) -> None:
    """Has them drop so many batches, all at once, since this is not timed."""
    for trial in trials:
        trial.send("settle", batches=batches)
    for trial in trials:
        trial.receive()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cut the clean-up short."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _tail(log: Path) -> str:
    """The top of a crash's stack, or else the last lines."""
    _, crash, stack = log.read_text(errors="replace").rpartition("Fatal Python error")
    lines = [line for line in stack.splitlines() if line.strip() and "| step " not in line]
    return "".join(f"\n  {line.strip()}" for line in (lines[1:6] if crash else lines[-5:]))
