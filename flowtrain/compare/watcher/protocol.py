"""What flowtrain and a watched process tell each other: a job at the start, then lines of JSON."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

JOB_VARIABLE = "FLOWTRAIN_JOB"  # names the JSON file that holds the job


class Job(NamedTuple):
    scratch: str  # the script may write anywhere under this
    folder: str  # holds this command's socket, log and diverted files
    original: str  # the user's own project
    copy: str  # this side's revision of it
    shared: list[str]  # paths in `original` that belong to no revision: linked, or ignored by git
    port: int  # at which its ranks meet
    keeps_heap: bool = False  # stop the C heap from shrinking
    core: int | None = None  # each of its turns begins on this one
    recording: str | None = None  # the folder for its recorded steps; None records nothing
    reference: str | None = None  # A's `recording`, whose weights and gradients it goes on from
    perturbs: bool = False  # change the weights by a rounding error
    inside_modules: bool = False  # also record what each module computes, which needs hooks on all of them
    trace_calls: bool = False  # count a Python file as used only if one of its functions is called


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Channel:
    def __init__(self, connection: socket.socket, timeout_seconds: float | None) -> None:
        connection.settimeout(timeout_seconds)
        self._connection, self._unread, self.close = connection, b"", connection.close

    def send(self, message: Any) -> None:
        self._connection.sendall(json.dumps(message, default=str).encode() + b"\n")

    def receive(self) -> Any:
        """Raises EOFError or ConnectionError if the other end is gone, and TimeoutError if it is silent."""
        while b"\n" not in self._unread:
            if not (part := self._connection.recv(2**16)):
                raise EOFError
            self._unread += part
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)


def at_socket_in(folder: str, bind_or_connect: Callable[[str], None]) -> None:
    """Names the folder by a descriptor, since a socket's path holds only 108 bytes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        bind_or_connect(f"/proc/self/fd/{descriptor}/socket")
    finally:
        os.close(descriptor)
