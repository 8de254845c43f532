"""Decide where each of the script's writes really goes, so that no file of the user's is changed."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import time

from ..protocol import Job, is_under
from .overlay import Overlay

_CHECKPOINT = re.compile(r"\.(pt|pth|safetensors|bin|tar|pkl|pickle|npz|model)$|(ckpt|checkpoint)[^/]*$")
_NOT_FILES = ("/proc", "/sys", "/dev/fd")


class WritePolicy:
    """A file outside the scratch folder is the user's, unless a side made it. Paths must be resolved."""

    def __init__(self, job: Job) -> None:
        self.overlay = Overlay(job.folder)
        self._scratch, self._started = job.scratch, time.time()
        self._training = f"{job.folder}/training"  # a file, so that child processes know it too
        self._has_begun = False
        self._ledger = f"{job.scratch}/made"  # a file for each path, so that all processes can share it
        self._made_here: set[str] = set()

    def begin_training(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            open(self._training, "w").close()

    def for_writing(self, path: str, keeps_content: bool = False, is_checkpoint: bool = False) -> str:
        if self._is_free(path) or self.overlay.covers(path) or not os.path.isdir(os.path.dirname(path)):
            return self.overlay.place_of(path)
        found = _status(path)
        if found and not _is_stored(found):
            return path
        # What training makes goes aside too: the other side, or the user's next run, might resume from it.
        is_output = is_checkpoint or _CHECKPOINT.search(path) or not (found or _is_for_programs(path))
        if (found and found.st_size and self.is_the_users(path)) or (is_output and _status(self._training)):
            place = self.divert(path)
            if keeps_content and found and stat.S_ISREG(found.st_mode):
                shutil.copyfile(path, place)
            return place
        if found is None or stat.S_ISREG(found.st_mode):
            self._note_made(path)
        return path

    def for_removing(self, path: str) -> str | None:
        """Returns the path to remove, or None if the removal is only pretended."""
        if self.overlay.covers(path) or not self.must_stay(path):
            return self.overlay.place_of(path)
        self.divert(path)
        return None

    def divert(self, path: str) -> str:
        if not self._is_free(path) and not self.overlay.covers(path):
            self.overlay.cover(path)
            with open(f"{self._scratch}/protected", "ab") as log:
                log.write(os.fsencode(path) + b"\0")
        return self.overlay.place_of(path)

    def must_stay(self, path: str) -> bool:
        """Whether a path is the user's, or was made before training and so serves the other side too."""
        is_shared = _status(self._training) and not self._is_free(path) and not _is_for_programs(path)
        return bool(is_shared and _is_stored(_status(path))) or self.is_the_users(path)

    def is_the_users(self, path: str) -> bool:
        found = None if self._is_free(path) else _status(path)
        if found is None or not _is_stored(found):
            return False
        # Compilers fill caches without Python's `open`.
        was_just_cached = "cache" in path.lower() and found.st_mtime > self._started
        return not (
            was_just_cached or any(_status(self._entry(one)) for one in (path, os.path.dirname(path)))
        )

    def take_over(self, folder: str) -> bool:
        """Lets `mkdir` succeed once on a folder that an earlier process made, as it would for a real run."""
        is_theirs = folder not in self._made_here and _status(self._entry(folder))
        if not is_theirs or _is_for_programs(folder) or not os.path.isdir(self.overlay.place_of(folder)):
            return False
        self._made_here.add(folder)
        return True

    def _note_made(self, path: str) -> None:
        self._made_here.add(path)
        with open(self._entry(path), "wb") as entry:
            entry.write(os.fsencode(path))

    def _is_free(self, path: str) -> bool:
        return "/__pycache__" in path or any(is_under(path, one) for one in (self._scratch, *_NOT_FILES))

    def _entry(self, path: str) -> str:
        return f"{self._ledger}/{hashlib.sha256(os.fsencode(path)).hexdigest()}"


def _is_for_programs(path: str) -> bool:
    """Caches, settings and temporary files are shared with native code, which cannot see diverted files."""
    named = [value for name, value in os.environ.items() if "CACHE" in name and os.path.isabs(value)]
    folders = ["/dev", os.environ.get("TMPDIR", "/tmp"), *named]
    is_hidden = path.startswith(os.path.realpath(os.path.expanduser("~")) + "/.")
    return (
        is_hidden or "cache" in path.lower() or any(is_under(path, os.path.realpath(one)) for one in folders)
    )


def _is_stored(found: os.stat_result | None) -> bool:
    """A device, a pipe or a socket stores nothing."""
    return found is not None and stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
