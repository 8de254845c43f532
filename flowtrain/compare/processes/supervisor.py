"""Runs one command, and kills it and all that it started when its own standard input closes.

It is a program of its own, so that it does so even if flowtrain is killed. Arguments: a folder, then the
command. Each process that ends under it leaves its exit code in FOLDER/exit-PID, and FOLDER/command holds the
command's own PID. It ends when no process is left.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_NOT_STARTED = 127


def main(folder: Path, command: list[str]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become its children
    try:
        # In a process group of its own, it can be frozen without the supervisor.
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=os.setpgrp)
        pid = process.pid
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", flush=True)
        pid = 0
        _write(folder / "exit-0", _NOT_STARTED)
    threading.Thread(target=_kill_all_at_the_end, daemon=True).start()
    _write(folder / "command", pid)
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            _write(folder / f"exit-{pid}", os.waitstatus_to_exitcode(status))
    os._exit(0)


def _kill_all_at_the_end() -> None:
    os.read(0, 1)
    while True:  # the children of each one killed become its own
        for process in (entry for entry in Path("/proc").iterdir() if entry.name.isdigit()):
            with suppress(OSError):  # it may have ended
                if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                    os.kill(int(process.name), signal.SIGKILL)
        time.sleep(0.005)


def _write(path: Path, number: int) -> None:
    with suppress(OSError):  # a full disk must not leave the others running
        path.with_suffix(".part").write_text(str(number))
        path.with_suffix(".part").replace(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
