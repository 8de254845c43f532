"""Messages between flowtrain and a watched process: a line of JSON each."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable
from typing import Any


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._unread = b""

    def send(self, message: Any) -> None:
        self.connection.sendall(json.dumps(message, default=str).encode() + b"\n")

    def receive(self, timeout_seconds: float | None = None) -> Any:
        """Raises EOFError if the other end is gone, and TimeoutError if it stays silent."""
        self.connection.settimeout(timeout_seconds)
        while b"\n" not in self._unread:
            try:
                part = self.connection.recv(2**16)
            except ConnectionError:
                part = b""
            if not part:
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
