"""One run of a side's command, which takes steps when told to. `watcher/session.py` is the other end."""

import json
import os
import shutil
import signal
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

from flowtrain.compare import environments, faults
from flowtrain.compare.processes import ProcessTree, Scratch
from flowtrain.compare.sides import Side, SideError
from flowtrain.compare.watcher.channel import Channel, at_socket_in
from flowtrain.compare.watcher.job import VARIABLE, Job

Step = dict[str, Any]  # its seconds, cpu_seconds and phase_seconds
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 30  # torchrun and loggers take a while to close
_LONGEST_START = 5  # times the timeout, while it keeps printing


class CommandError(SideError):
    """It crashed, hung or had to be stopped."""


class ScriptEndedError(SideError):
    """Without a fault, but before it had taken the steps that were asked of it."""

    def __init__(self, side: Side, steps: int, last_turn: list[Step], last_lines: str) -> None:
        super().__init__(side, faults.too_short(steps) + last_lines)
        self.steps, self.last_turn = steps, last_turn


class Launcher:
    """Starts trials, in one scratch folder."""

    def __init__(self, scratch: Scratch, timeout_seconds: float) -> None:
        self.scratch, self.timeout_seconds = scratch, timeout_seconds
        self.folder = scratch.folder
        self._trials = 0
        environments.install_watcher(self.folder)
        (self.folder / "made").mkdir()
        (self.folder / "protected").touch()

    @contextmanager
    def start(
        self,
        side: Side,
        command: Sequence[str],
        cwd: Path,
        variables: Mapping[str, str] | None = None,
        **job: Any,
    ) -> Iterator["Trial"]:
        """`variables` count unless the user has set them. `job` holds more fields of `Job`."""
        self._trials += 1
        folder = self.folder / f"{self._trials:05d}"
        folder.mkdir()
        copy, port = side.copy, _free_port()
        shared = [str(path) for path in copy.shared]
        whole = Job(
            str(self.folder), str(folder), str(copy.project.root), str(copy.root), shared, port, **job
        )
        (folder / "job.json").write_text(json.dumps(whole._asdict(), default=str))
        variables = {"PYTHONHASHSEED": "0", **(variables or {})} | environments.variables(
            side, self.folder, folder
        )
        variables |= {VARIABLE: str(folder / "job.json"), "PET_MASTER_PORT": str(port), "PWD": str(cwd)}
        with socket.socket(socket.AF_UNIX) as listener:
            at_socket_in(str(folder), listener.bind)
            listener.listen()
            tree = ProcessTree(command, cwd, variables, folder, self.scratch)
            trial = Trial(side, tree, listener, folder, self.timeout_seconds)
            try:
                yield trial
            finally:
                trial.end()
        shutil.rmtree(folder, ignore_errors=True)

    def protected_files(self) -> list[str]:
        """Outside the copies: those whose replacement was diverted."""
        return sorted(set(filter(None, os.fsdecode((self.folder / "protected").read_bytes()).split("\0"))))

    def new_files(self) -> list[str]:
        """Outside the copies, less caches: those that a command made, and that are still there."""
        made = {Path(os.fsdecode(entry.read_bytes())) for entry in (self.folder / "made").iterdir()}
        outermost = (path for path in made if path.parent not in made and path.exists())
        return sorted(str(path) for path in outermost if "cache" not in str(path).lower())


class Trial:
    """Between its turns it is frozen, at the end of a step."""

    def __init__(
        self, side: Side, tree: ProcessTree, listener: socket.socket, folder: Path, timeout_seconds: float
    ) -> None:
        self.side, self.folder, self.timeout_seconds = side, folder, timeout_seconds
        self.steps_done, self.is_recording = 0, False
        self.queued_seconds = 0.0  # that its threads have waited for a core, in its turns
        self.greeting: dict[str, Any] = {}
        self._tree, self._listener = tree, listener
        self._channel: Channel | None = None

    def wait_for_the_first_step(self) -> None:
        self._channel = Channel(self._accept())
        self.greeting = self._receive()
        self.steps_done = 1
        self._tree.drop_wrappers_of(self.greeting["process"])
        self._tree.find_groups()
        self._tree.freeze()

    def take_steps(self, count: int) -> list[Step]:
        self._send("steps", count=count, groups=sorted(self._tree.groups))
        turn = self._receive()
        self._tree.freeze()
        self.steps_done += count
        self.queued_seconds += turn["queued"]
        return list(turn["steps"])

    def ask(self, command: str, **arguments: Any) -> Any:
        self._send(command, **arguments)
        result = self._receive()["result"]
        self._tree.freeze()
        return result

    def usage(self) -> dict[str, Any]:
        """The peak memory includes what loader workers and other ranks hold of their own."""
        found = dict(self.ask("usage"))
        for member in self._tree.members():
            with suppress(psutil.Error):
                is_other = member.pid != self.greeting["process"]
                found["peak_memory_bytes"] += member.memory_full_info().uss if is_other else 0
        return found

    def helpers_cpu_seconds(self) -> float:
        """So far, of loader workers and other ranks, including those that have ended."""
        seconds = 0.0
        for member in self._tree.members():
            with suppress(psutil.Error):
                times, is_other = member.cpu_times(), member.pid != self.greeting["process"]
                seconds += (
                    times.children_user + times.children_system + is_other * (times.user + times.system)
                )
        return seconds

    def run_to_its_end(self) -> str:
        """For a command that takes no step. Returns its output."""
        if self._wait_for_the_exit(self.timeout_seconds) != 0:
            self._check_for_a_stop()
            self._fail(faults.describe_exit(self._tree.exit_code, self._log()))
        return self._log()

    def end(self) -> None:
        self._tree.end()
        if self._channel:
            self._channel.connection.close()

    def _accept(self) -> socket.socket:
        self._listener.settimeout(_POLL_SECONDS)
        started, unwatched = time.time(), set[psutil.Process]()
        while True:
            with suppress(TimeoutError):
                return self._listener.accept()[0]
            self._check_for_a_stop()
            # Twice, since a process that is about to become another program looks the same.
            before, unwatched = unwatched, set(filter(self._is_unwatched, self._tree.members()))
            if before & unwatched:
                self._fail(faults.UNWATCHED)
            last_line = max(started, (self.folder / "log").stat().st_mtime)
            is_late = (
                time.time()
                > min(last_line, started + (_LONGEST_START - 1) * self.timeout_seconds) + self.timeout_seconds
            )
            code = self._tree.exit_code
            if code or self._tree.is_gone or (is_late and code == 0):
                self._fail(faults.describe_exit(self._tree.exit_code, self._log()))
            if is_late:
                self._fail_as_hung(
                    f"hangs or never steps an optimizer: no step in {time.time() - started:.0f} s"
                )

    def _is_unwatched(self, process: psutil.Process) -> bool:
        with suppress(OSError):
            descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
            if not any(one.readlink() == self.folder / "job.json" for one in descriptors):
                return b"libtorch_python" in Path(f"/proc/{process.pid}/maps").read_bytes()
        return False

    def _send(self, command: str, **arguments: Any) -> None:
        assert self._channel is not None
        with suppress(ConnectionError):  # `_receive` explains it
            self._channel.send({"do": command, **arguments})
        with suppress(ProcessLookupError):
            os.kill(self.greeting["process"], signal.SIGCONT)  # it wakes the others for a turn

    def _receive(self) -> Any:
        assert self._channel is not None
        try:
            while (message := self._channel.receive(self.timeout_seconds)) == "alive":
                pass
        except TimeoutError:
            self._fail_as_hung(f"hangs: no progress in {self.timeout_seconds:g} s")
        except EOFError:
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
        """By the watcher itself."""
        if (refusal := self.folder / "refusal").exists():
            self._fail(faults.refused(os.fsdecode(refusal.read_bytes())))
        if (self.folder / "no-optimizer").exists():
            self._fail(faults.NO_OPTIMIZER + faults.last_lines(self._log()))

    def _fail_as_hung(self, fault: str) -> NoReturn:
        output = self._log()
        processes = [self.greeting["process"]] if self.greeting else [one.pid for one in self._tree.members()]
        stack = ""
        for process in processes:  # one at a time, or their lines would mix
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGURG)  # has the watcher print its stack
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


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
