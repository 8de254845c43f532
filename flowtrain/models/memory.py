"""Refuse frames that cannot fit in memory, since the system would kill the process without a message."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from flowtrain.errors import OutOfMemoryError

_ALWAYS_FITS_BYTES = 2**30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(height: int, width: int, bytes_per_pixel: int, device: torch.device) -> None:
    """A GPU needs no estimate: it raises an error of its own at once."""
    needed = height * width * bytes_per_pixel
    if device.type != "cpu" or needed <= _ALWAYS_FITS_BYTES:
        return
    available = _available_bytes()
    if needed > available:
        raise OutOfMemoryError(
            f"frames of {width}x{height} need about {needed / 1e9:.1f} GB of memory with this network, and "
            f"{available / 1e9:.1f} GB is free; shrink them, or use a machine with more"
        )


def _available_bytes() -> int:
    # What this process holds already is mostly the last pair's, and is used again.
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # The file may be absent, or hold "max".
            limits.append(int(Path(name).read_text()))
    return int(min(limits))
