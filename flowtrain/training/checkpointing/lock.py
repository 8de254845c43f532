"""One process at a time in a run's directory."""

import errno
import fcntl
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flowtrain.atomic import naming_write_errors
from flowtrain.errors import FlowtrainError

LOCK_FILE = ".lock"
log = logging.getLogger(__name__)


class InUseError(FlowtrainError):
    pass


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock however the process ends, and loader workers do not inherit it."""
    path = folder / LOCK_FILE
    with naming_write_errors(path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                holder = os.read(descriptor, 200).decode(errors="replace").strip() or "another process"
                raise InUseError(f"{folder} is in use by {holder}, which is still running") from error
            log.warning("%s cannot be locked (%s), so start no second process on it", folder, error.strerror)
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"process {os.getpid()} on {platform.node()}\n".encode())
        yield
    finally:
        os.close(descriptor)
