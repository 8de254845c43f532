"""`os.listdir` and `os.scandir` over an `Overlay`, so that a script finds the checkpoints that it saved."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

from .overlay import Overlay


def list_folder(overlay: Overlay, real: Callable[..., Any], path: Any = ".") -> Any:
    folder = _changed_folder(overlay, path)
    return real(path) if folder is None else [_like(path, name) for name in overlay.listing(folder)]


def scan_folder(overlay: Overlay, real: Callable[..., Any], path: Any = ".") -> Any:
    if (folder := _changed_folder(overlay, path)) is None:
        return real(path)
    return _Scan([_Entry(path, _like(path, name), f"{folder}/{name}") for name in overlay.listing(folder)])


def _changed_folder(overlay: Overlay, path: Any) -> str | None:
    if overlay.is_empty():
        return None
    folder = overlay.resolve(f"/proc/self/fd/{path}" if isinstance(path, int) else os.fsdecode(path or "."))
    return folder if overlay.changes(folder) else None


def _like(path: Any, name: str) -> Any:
    return os.fsencode(name) if isinstance(path, bytes) else name


class _Entry:
    """Stands for `os.DirEntry`, which Python code cannot make. Its calls go through the guard."""

    def __init__(self, folder: Any, name: Any, whole: str) -> None:
        self.name, self._whole = name, whole
        self.path = name if isinstance(folder, int) else os.path.join(folder or ".", name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._whole).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self._whole)

    def is_junction(self) -> bool:
        return False


class _Scan:
    def __init__(self, entries: Iterable[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Scan:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __enter__, __exit__ = __iter__, close
