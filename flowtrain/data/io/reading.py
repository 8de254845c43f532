"""Read a file's bytes, and check the sizes that its header claims before anything is allocated."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowtrain.errors import FlowtrainError, refuse_lfs_pointer

MAX_PIXELS = 8192 * 8192
MAX_BYTES = 17 * MAX_PIXELS  # room for two float64 channels


@contextmanager
def naming_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FlowtrainError(f"{error.filename or path}: cannot be read: {error.strerror}") from error


def read_bytes(path: Path, count: int | None = None) -> bytearray:
    """Read the file, or its first `count` bytes. The result is writable, so an array can use it uncopied."""
    with naming_read_errors(path), path.open("rb") as file:
        status = os.fstat(file.fileno())
        size = count or status.st_size
        if size > MAX_BYTES:
            raise FlowtrainError(f"{path}: has {size:,} bytes, too many for one image or flow")
        content = bytearray(size)
        del content[file.readinto(content) :]
        if count is None and stat.S_ISFIFO(status.st_mode):  # A pipe does not know its size.
            content += file.read(MAX_BYTES)
    if not content:
        raise FlowtrainError(f"{path}: the file is empty; expected an image or flow")
    refuse_lfs_pointer(path, bytes(content[:64]), "data")
    return content


def check_pixels(path: Path, width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise FlowtrainError(f"{path}: damaged header: expected a positive size, found {width}x{height}")
    if width * height > MAX_PIXELS:
        raise too_large(path, f"{width}x{height}")


def too_large(path: Path, size: str) -> FlowtrainError:
    return FlowtrainError(
        f"{path}: damaged or too large: its header claims {size} pixels, and the limit is 8192x8192 in all"
    )


def check_same_size(
    path: Path | str, shape: tuple[int, ...], other: Path | str, expected: tuple[int, ...]
) -> None:
    if shape[:2] != expected[:2]:
        raise FlowtrainError(
            f"{path}: is {shape[1]}x{shape[0]}, expected {expected[1]}x{expected[0]} like {other}"
        )
