"""Runs one command, and kills it and all that it started when its own standard input closes.

It is a program of its own, so that it does so even if flowtrain is killed. Arguments: a folder, then the
command. Each process that ends under it leaves its exit code in FOLDER/exit-PID, and FOLDER/command holds the
command's own PID. It ends when no process is left.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_NOT_STARTED = 127


def main(folder: str, command: list[str]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become its children
    if not (first := os.fork()):
        _become(command)
    _write(f"{folder}/command", first)
    threading.Thread(target=_kill_all_at_the_end, daemon=True).start()
    with suppress(ChildProcessError):
        while True:
            process, status = os.wait()
            with suppress(OSError):  # a full disk must not leave the others running
                _write(f"{folder}/exit-{process}", os.waitstatus_to_exitcode(status))
    os._exit(0)


def _become(command: list[str]) -> None:
    os.setpgid(0, 0)  # so that it can be frozen without the keeper
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.closerange(3, 4096)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", flush=True)
    os._exit(_NOT_STARTED)


def _kill_all_at_the_end() -> None:
    os.read(0, 1)
    while True:  # the children of each one killed become its own
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError), open(f"/proc/{name}/stat", "rb") as status:
                if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    os.kill(int(name), signal.SIGKILL)
        threading.Event().wait(0.005)


def _write(path: str, number: int) -> None:
    with open(f"{path}.part", "w") as file:
        file.write(str(number))
    os.replace(f"{path}.part", path)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
