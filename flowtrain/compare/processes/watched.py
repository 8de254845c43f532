"""A side's running command, which takes steps when told to. watcher/turns.py is the other end."""

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

from flowtrain.compare.analysis.samples import Step
from flowtrain.compare.processes import faults
from flowtrain.compare.processes.tree import ProcessTree
from flowtrain.compare.project.sides import Side, SideError
from flowtrain.compare.watcher.protocol import Channel

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 30  # torchrun and loggers take a while to close
_LONGEST_START = 5  # in timeouts, for a script that keeps printing


class CommandError(SideError):
    """The command crashed, hung or had to be stopped."""


class ScriptEndedError(SideError):
    """The script ended without a fault, but before it had taken the steps that were asked of it."""

    def __init__(self, side: Side, steps: int, last_turn: list[Step], last_lines: str) -> None:
        super().__init__(side, faults.too_short(steps) + last_lines)
        self.steps, self.last_turn = steps, last_turn


class WatchedProcess:
    """Between its turns the process is frozen, at the end of a step."""

    def __init__(
        self, side: Side, tree: ProcessTree, listener: socket.socket, timeout_seconds: float
    ) -> None:
        self.side, self.folder = side, tree.folder
        self.steps_done, self.is_recording = 0, False
        self._tree, self._listener, self._timeout_seconds = tree, listener, timeout_seconds
        self.queued_seconds = 0.0  # that its threads have waited for a core, in its turns
        self._pid = 0  # of the Python that trains, which may lie deep in the tree
        self._channel: Channel | None = None

    def wait_for_the_first_step(self) -> None:
        self._channel = Channel(self._accept(), self._timeout_seconds)
        self._pid, self.steps_done = self._receive()["result"], 1
        self._tree.drop_wrappers_of(self._pid)
        self._tree.find_groups()
        self._tree.freeze()

    def take_steps(self, count: int) -> list[Step]:
        turn = self.ask("steps", count=count, groups=sorted(self._tree.groups))
        self.steps_done += count
        self.queued_seconds += turn["queued"]
        return turn["steps"]

    def ask(self, request: str, **arguments: Any) -> Any:
        """Calls one of the methods that `Watcher` offers between turns, and returns its result."""
        self._send(request, **arguments)
        result = self._receive()["result"]
        self._tree.freeze()
        return result

    def peak_memory(self) -> dict[str, Any]:
        """The peak includes what loader workers and other ranks hold of their own."""
        found = self.ask("peak_memory")
        for member in self._tree.members():
            with suppress(psutil.Error):
                found["peak_memory_bytes"] += member.memory_full_info().uss if member.pid != self._pid else 0
        return found

    def own_load_seconds(self) -> float:
        """The CPU time so far of its loader workers and other ranks, including those that have ended."""
        seconds = 0.0
        for member in self._tree.members():
            with suppress(psutil.Error):
                times = member.cpu_times()
                seconds += times.children_user + times.children_system
                seconds += times.user + times.system if member.pid != self._pid else 0
        return seconds

    def run_to_its_end(self) -> str:
        """Waits for a command that takes no step, and returns its output."""
        if self._wait_for_the_exit(self._timeout_seconds) != 0:
            self._check_for_a_stop()
            self._fail(faults.describe_exit(self._tree.exit_code, self._log()))
        return self._log()

    def close(self) -> None:
        self._tree.end()
        if self._channel:
            self._channel.close()

    def _accept(self) -> socket.socket:
        self._listener.settimeout(_POLL_SECONDS)
        started, unwatched = time.time(), set[psutil.Process]()
        while True:
            with suppress(TimeoutError):
                return self._listener.accept()[0]
            self._check_for_a_stop()
            # It must be seen twice, since a process that is about to become another program looks the same.
            before, unwatched = unwatched, set(filter(self._is_unwatched, self._tree.members()))
            if before & unwatched:
                self._fail(faults.UNWATCHED)
            waited = time.time() - started
            silent = min(waited, time.time() - (self.folder / "log").stat().st_mtime)
            is_late = silent > self._timeout_seconds or waited > _LONGEST_START * self._timeout_seconds
            code = self._tree.exit_code
            if code or self._tree.is_gone or (is_late and code == 0):
                self._fail(faults.describe_exit(self._tree.exit_code, self._log()))
            if is_late:
                self._fail_as_hung(f"hangs or never steps an optimizer: no step in {waited:.0f} s")

    def _is_unwatched(self, process: psutil.Process) -> bool:
        with suppress(OSError):
            descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
            if not any(one.readlink() == self.folder / "job.json" for one in descriptors):
                return b"libtorch_python" in Path(f"/proc/{process.pid}/maps").read_bytes()
        return False

    def _send(self, request: str, **arguments: Any) -> None:
        assert self._channel is not None
        with suppress(ConnectionError):  # `_receive` explains it
            self._channel.send({"request": request, **arguments})
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGCONT)  # it wakes the others for a turn

    def _receive(self) -> Any:
        assert self._channel is not None
        try:
            while (message := self._channel.receive()) == "alive":
                pass
        except TimeoutError:
            self._fail_as_hung(f"hangs: no progress in {self._timeout_seconds:g} s")
        except (EOFError, ConnectionError):
            message = {"ends": True, "steps": []}
        if message.get("ends"):
            self._send("end")
            code = self._wait_for_the_exit(_EXIT_SECONDS)
            self._check_for_a_stop()
            if code:
                self._fail(faults.describe_exit(code, self._log()))
            steps = self.steps_done + len(message["steps"])
            raise ScriptEndedError(self.side, steps, message["steps"], faults.last_lines(self._log()))
        self.is_recording = message.get("is_recording", self.is_recording)
        return message

    def _wait_for_the_exit(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while self._tree.exit_code is None and not self._tree.is_gone and time.monotonic() < deadline:
            time.sleep(0.01)
        return self._tree.exit_code

    def _check_for_a_stop(self) -> None:
        """Fails if the watcher itself has stopped the command."""
        if (refusal := self.folder / "refusal").exists():
            self._fail(faults.REFUSED.format(os.fsdecode(refusal.read_bytes())))
        if (self.folder / "no-optimizer").exists():
            self._fail(faults.NO_OPTIMIZER + faults.last_lines(self._log()))

    def _fail_as_hung(self, fault: str) -> NoReturn:
        output, stack = self._log(), ""
        pids = [self._pid] if self._pid else [one.pid for one in self._tree.members()]
        for pid in pids:  # one at a time, or their lines would mix
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGURG)  # has the watcher print its stack
            time.sleep(0.2)
            if stack := faults.frames(self._log().removeprefix(output)):
                break
        self._fail(f"{fault} (--timeout raises the limit){faults.last_lines(output)}{stack}")

    def _fail(self, fault: str) -> NoReturn:
        self._tree.end()
        raise CommandError(self.side, fault + faults.advice_to_link(self.side.copy, fault)) from None

    def _log(self) -> str:
        text = (self.folder / "log").read_text(errors="replace")
        root = f"{self.side.copy.root}/"
        return text.replace(root, "").replace(ascii(root)[1:-1], "")  # the latter is how a stack spells it
