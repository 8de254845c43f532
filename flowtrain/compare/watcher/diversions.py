"""Decide where each of the script's writes really goes, so that no file of the user's is changed."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import time
from os import lstat, makedirs  # as they are before the guard wraps them

from .job import Job, is_under

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".pkl", ".pickle", ".npz", ".model")
_NOT_FILES = ("/proc", "/sys", "/dev/fd")


class Diversions:
    """Paths are real and absolute. A diverted one lives on in a folder that ends with the process.

    The user's file is one that lies outside the scratch folder and that no measured process made.
    """

    def __init__(self, job: Job) -> None:
        self.is_training = False
        self._scratch, self._shadow = job.scratch, f"{job.folder}/diverted"
        self._ledger = f"{job.scratch}/made"  # a file for each path, so that all processes can share it
        self._diverted: set[str] = set()
        self._names: set[str] = set()
        self._started = time.time()

    def might_be_diverted(self, path: str) -> bool:
        """A quick test, which spares nearly every read the resolving of its path."""
        return bool(self._names) and not self._names.isdisjoint(path.split("/"))

    def for_reading(self, path: str) -> str:
        return self._shadow + path if any(is_under(path, one) for one in self._diverted) else path

    def for_writing(self, path: str, keeps_content: bool = False, is_checkpoint: bool = False) -> str:
        if self._is_free(path):
            return path
        if self.for_reading(path) != path:
            return self._divert(path)
        found = _status(path)
        # A new checkpoint goes aside too: the other side, or the user's next run, might resume from it.
        is_checkpoint = is_checkpoint or path.endswith(_CHECKPOINTS)
        if (found and found.st_size and self.is_the_users(path)) or (is_checkpoint and self.is_training):
            shadow = self._divert(path)
            if keeps_content and found and stat.S_ISREG(found.st_mode):
                shutil.copyfile(path, shadow)
            return shadow
        if found is None or stat.S_ISREG(found.st_mode):
            self.note_made(path)
        return path

    def for_removing(self, path: str) -> str | None:
        """None if the removal is only pretended."""
        if self.for_reading(path) != path or not self.is_the_users(path):
            return self.for_reading(path)
        self._divert(path)
        return None

    def is_the_users(self, path: str) -> bool:
        found = None if self._is_free(path) else _status(path)
        if found is None or stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            return False
        # Compilers fill caches without Python's `open`.
        was_just_cached = "cache" in path.lower() and found.st_mtime > self._started
        return not (
            was_just_cached or any(_status(self._entry(one)) for one in (path, os.path.dirname(path)))
        )

    def note_made(self, path: str) -> None:
        if not self._is_free(path):
            with open(self._entry(path), "wb") as entry:
                entry.write(os.fsencode(path))

    def _divert(self, path: str) -> str:
        self._diverted.add(path)
        self._names.add(os.path.basename(path))
        makedirs(self._shadow + os.path.dirname(path), exist_ok=True)
        with open(f"{self._scratch}/protected", "ab") as log:
            log.write(os.fsencode(path) + b"\0")
        return self._shadow + path

    def _is_free(self, path: str) -> bool:
        return "/__pycache__" in path or any(is_under(path, one) for one in (self._scratch, *_NOT_FILES))

    def _entry(self, path: str) -> str:
        return f"{self._ledger}/{hashlib.sha256(os.fsencode(path)).hexdigest()}"


def _status(path: str) -> os.stat_result | None:
    try:
        return lstat(path)
    except OSError:
        return None
