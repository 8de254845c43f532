"""Start a side's command with the watcher on its PYTHONPATH, inside a scratch folder that always goes."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from flowtrain.compare import watcher
from flowtrain.compare.processes.tree import ProcessTree
from flowtrain.compare.processes.watched import WatchedProcess
from flowtrain.compare.project.sides import Side
from flowtrain.compare.watcher.protocol import JOB_VARIABLE, Job, at_socket_in
from flowtrain.errors import FlowtrainError

_SITECUSTOMIZE = "from flowtrain_watcher.start import start\nstart()\n"
_SHIMMED = ("python", "python3", "torchrun", "accelerate", "deepspeed")
_LONGEST_SOCKET_FOLDER = 64  # loader workers put sockets in TMPDIR, and their paths hold 108 bytes


class Launcher:
    """A context manager. Another process removes its folder, so that it goes even if this one is killed."""

    def __init__(self, timeout_seconds: float) -> None:
        if sys.platform != "linux":
            raise FlowtrainError("watching a command needs Linux")
        try:
            self.folder = Path(tempfile.mkdtemp(prefix="flowtrain-")).resolve()
        except OSError as error:
            raise FlowtrainError(f"no temporary folder can be made: {error}; set TMPDIR") from error
        # The cleaner waits for this pipe to close. Each supervisor holds it too, so the folder outlives them.
        pipe, self._lease = os.pipe()
        self._cleaner = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; rm -rf -- "$0"', self.folder],
            stdin=pipe,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(pipe)
        self._timeout_seconds, self._trees = timeout_seconds, list[ProcessTree]()

    def __enter__(self) -> "Launcher":
        source, ignore = Path(watcher.__file__).parent, shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, self.folder / "watch" / "flowtrain_watcher", ignore=ignore)
        (self.folder / "watch" / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        (self.folder / "made").mkdir()
        (self.folder / "protected").touch()
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # a second Ctrl-C must wait
                    handlers.callback(signal.signal, number, signal.signal(number, lambda *_: None))
            for tree in self._trees:
                tree.end()
            os.close(self._lease)
            self._cleaner.wait()

    @contextmanager
    def start(
        self, side: Side, command: Sequence[str], cwd: Path, defaults: Mapping[str, str] = {}, **options: Any
    ) -> Iterator[WatchedProcess]:
        """`defaults` are variables that the user's own override. `options` are fields of `Job`."""
        folder = self.folder / f"{len(self._trees):05d}"
        folder.mkdir()
        copy, port = side.copy, _free_port()
        places = str(self.folder), str(folder), str(copy.project.root), str(copy.root)
        job = Job(*places, [str(path) for path in copy.shared], port, **options)
        (folder / "job.json").write_text(json.dumps(job._asdict(), default=str))
        variables = {"PYTHONHASHSEED": "0", **defaults} | self._variables(side, folder)
        variables |= {JOB_VARIABLE: str(folder / "job.json"), "PET_MASTER_PORT": str(port), "PWD": str(cwd)}
        with socket.socket(socket.AF_UNIX) as listener:
            at_socket_in(str(folder), listener.bind)
            listener.listen()
            self._trees.append(tree := ProcessTree(command, cwd, variables, folder, self._lease))
            with closing(WatchedProcess(side, tree, listener, self._timeout_seconds)) as process:
                yield process
        shutil.rmtree(folder, ignore_errors=True)

    def protected_files(self) -> list[str]:
        """The files outside the copies whose replacement was diverted."""
        return sorted(set(filter(None, os.fsdecode((self.folder / "protected").read_bytes()).split("\0"))))

    def new_files(self) -> list[str]:
        """The files that a command made outside the copies and that are still there, except caches."""
        made = {Path(os.fsdecode(entry.read_bytes())) for entry in (self.folder / "made").iterdir()}
        outermost = (path for path in made if path.parent not in made and path.exists())
        return sorted(str(path) for path in outermost if "cache" not in str(path).lower())

    def _variables(self, side: Side, folder: Path) -> dict[str, str]:
        found, watch = dict(os.environ), str(self.folder / "watch")
        path = os.pathsep.join([*([str(side.python.parent)] if side.python else []), *os.get_exec_path()])
        found["PATH"] = f"{_write_shims(folder / 'bin', path, side.python, watch)}{os.pathsep}{path}"
        found["PYTHONPATH"] = os.pathsep.join(filter(None, [watch, found.get("PYTHONPATH")]))
        found["PYTHONUNBUFFERED"] = "1"  # or its last lines would die with it
        found.pop("PYTHONDONTWRITEBYTECODE", None)  # or every round would compile torch again
        found.setdefault("TORCHINDUCTOR_CACHE_DIR", str(self.folder / "inductor"))  # to outlast TMPDIR
        # torch keeps one build for each extension's name, so the sides would share it.
        found["TORCH_EXTENSIONS_DIR"] = str(self.folder / f"extensions-{side.name}")
        if len(os.fsencode(folder / "t")) <= _LONGEST_SOCKET_FOLDER:
            (folder / "t").mkdir()
            found["TMPDIR"] = str(folder / "t")  # a killed process cannot remove its own files
        return found


def _write_shims(folder: Path, path: str, python: Path | None, watch: str) -> Path:
    """Shims put the watcher back after a wrapper's `export PYTHONPATH=.`, and lead to the side's Python."""
    folder.mkdir()
    for name in _SHIMMED:
        if real := python if python and name.startswith("python") else shutil.which(name, path=path):
            (folder / name).write_text(
                f'#!/bin/sh\nexport PYTHONPATH={shlex.quote(watch)}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'
                f'exec {shlex.quote(str(Path(real).absolute()))} "$@"\n',
                errors="surrogateescape",
            )
            (folder / name).chmod(0o700)
    return folder


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
