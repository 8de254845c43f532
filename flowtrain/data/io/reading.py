"""What every reader checks before it parses or allocates."""

import stat
from contextlib import suppress
from pathlib import Path

from flowtrain.errors import FlowtrainError, refuse_lfs_pointer

MAX_PIXELS = 8192 * 8192
_SMALL = 1024  # bytes; an empty file, a pipe or a Git LFS pointer has fewer
MAX_BYTES = 17 * MAX_PIXELS  # room for two float64 channels


def read_start(path: Path, count: int) -> bytes:
    """Up to `count` bytes of a file that holds real data."""
    try:
        with path.open("rb") as file:
            content = file.read(count)
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be read: {error.strerror}") from error
    if not content:
        raise FlowtrainError(f"{path}: the file is empty; expected an image or flow")
    refuse_lfs_pointer(path, content, "data")
    return content


def read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be read: {error.strerror}") from error
    if (size := status.st_size) > MAX_BYTES:
        raise FlowtrainError(f"{path}: has {size:,} bytes, too many for one image or flow")
    return read_start(path, MAX_BYTES if stat.S_ISFIFO(status.st_mode) else size)


def read_writable(path: Path) -> bytearray:
    """The same, for an array to use in place of a copy."""
    with suppress(OSError):
        if _SMALL < (size := path.stat().st_size) <= MAX_BYTES:
            content = bytearray(size)
            with path.open("rb") as file:
                del content[file.readinto(content) :]
            return content
    return bytearray(read_bytes(path))  # which has the messages


def check_pixels(path: Path, width: int, height: int) -> None:
    """For the size that a header claims."""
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
