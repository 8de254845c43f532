"""The errors that users are meant to see."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any


class FlowtrainError(Exception):
    """A fault in the user's input or machine. The command line prints it without a traceback."""

    on_all_ranks = False  # every rank raises it at the same point, so only rank 0 need report it

    def __reduce__(self) -> tuple[Any, ...]:
        """Errors travel between processes, and a subclass's constructor may not take its own `args`."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class DivergedError(FlowtrainError):
    """The network computes values that are not finite, so its weights are not worth keeping."""


class WriteError(FlowtrainError):
    """A file cannot be written, as on a full disk."""


class UnsupportedError(FlowtrainError):
    """A file may be sound, but is of a kind that flowtrain does not read."""


class NotFlowError(FlowtrainError):
    """An array lacks the shape or the type of flow. It may be a camera's matrix, or a depth map."""


class ConventionError(FlowtrainError):
    """Ground truth is sound, but is stored with another meaning than it is read with."""


class OutOfMemoryError(FlowtrainError):
    """The host or the GPU has too little."""


class PartError(FlowtrainError):
    """A part that `_target_` names has raised an exception, or does not keep to its contract."""


class StoppedError(FlowtrainError):
    """A signal asked the run to stop, and it has saved its state."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def what_ran_out_of_memory(error: BaseException) -> str | None:
    """ "GPU", "machine", or None for any other error. torch mostly says so in a plain RuntimeError."""
    if not isinstance(error, MemoryError | RuntimeError):
        return None
    kind, text = type(error).__name__, str(error)
    if kind == "OutOfMemoryError" or "CUDA error: out of memory" in text or "_ALLOC_FAILED" in text:
        return "GPU"
    signs = ("can't allocate memory", "bad_alloc", "not enough memory")  # of torch's CPU allocators
    return "machine" if isinstance(error, MemoryError) or any(sign in text for sign in signs) else None


def require(condition: bool, key: str, expected: str, value: object) -> None:
    """Refuse a config value by its key."""
    if not condition:
        raise FlowtrainError(f"{key} must be {expected}, not {value!r}")


def require_choice(key: str, value: str, choices: Sequence[str]) -> None:
    require(value in choices, key, "one of " + ", ".join(choices), value)


def refuse_lfs_pointer(path: Path, start: bytes, expected: str) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise FlowtrainError(f"{path}: expected {expected}, found a Git LFS pointer; run `git lfs pull`")


def require_size(key: str, size: Sequence[int]) -> None:
    fits = len(size) == 2 and all(8 <= side <= 8192 for side in size)
    require(fits, key, "[height,width], both from 8 to 8192", size)
