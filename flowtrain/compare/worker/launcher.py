"""Forks a new process for each trial, and removes all traces if `compare` itself is killed.

Importing torch takes as long as a round's steps, so it is done once, here. Both revisions are forked
from this one process, which has none of flowtrain's code, so whatever it passes on is common to both.
"""

import ctypes
import faulthandler
import gc
import os
import random
import shutil
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from .channel import Channel
from .trial import run_trial

_LIBRARIES = ("numpy", "cv2", "torch", "torch._dynamo", "torch.utils.tensorboard", "hydra", "psutil", "yaml")
_PR_SET_CHILD_SUBREAPER = 36


def main(descriptor: int, scratch: str, preload: bool) -> None:
    channel = Channel(socket.socket(fileno=descriptor))
    if sys.platform == "linux":
        # A trial's loader workers then become our children when it dies, so they can be waited for.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for name in _LIBRARIES if preload else ():
        import_module(name)
    gc.freeze()  # or a trial's first collection would copy every page of these libraries
    trials: set[int] = set()
    try:
        channel.send("ready")
        while (request := channel.receive()) != "quit":
            if "end" in request:
                trials.remove(request["end"])
                channel.send(_end(request["end"]))
            else:
                trials.add(process := _start(request, channel))
                channel.send(process)
    except (EOFError, ConnectionError):
        request = None
    for process in trials:
        _end(process)
    if request is None:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # torch takes most of a second to unload


def _start(job: dict[str, Any], channel: Channel) -> int:
    channel.send("send the socket")
    descriptors = socket.recv_fds(channel.connection, 1, 1)[1]
    if not descriptors:
        raise EOFError
    with socket.socket(fileno=descriptors[0]) as connection:
        if not (process := os.fork()):
            channel.connection.close()
            _become_trial(job, connection)
    os.setpgid(process, process)  # here too, or a signal could come before the child has its group
    return process


def _become_trial(job: dict[str, Any], connection: socket.socket) -> NoReturn:
    try:
        os.setpgid(0, 0)
        connection.set_inheritable(False)
        log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable(all_threads=False)
        faulthandler.register(signal.SIGUSR2, all_threads=False)  # to show where a trial hangs
        # Or an edit that only moves tensors in memory would be lucky, or unlucky, in every round.
        _padding = [bytearray(random.randrange(512, 2**bits)) for bits in range(10, 18) for _ in range(4)]
        run_trial(job, Channel(connection))
    finally:
        os._exit(1)


def _end(process: int) -> int:
    """Kills the trial with all that it started, and returns its exit code."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process, signal.SIGKILL)
    status = os.waitpid(process, 0)[1]
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-process, 0)
    return os.waitstatus_to_exitcode(status)
