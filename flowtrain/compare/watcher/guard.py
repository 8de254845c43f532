"""Make the calls that change files follow `Diversions`. A write that slips past stops the run."""

from __future__ import annotations

import builtins
import functools
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable
from typing import Any

from .diversions import Diversions
from .job import Job

_WRITING = os.O_WRONLY | os.O_RDWR
_Call = Callable[..., Any]


class Guard:
    def __init__(self, job: Job) -> None:
        self.diversions = Diversions(job)
        self._job = job
        self._inside = threading.local()

    def wrap(self, owner: Any, name: str, handle: _Call) -> None:
        """`handle` gets the real call, then its arguments. What it does to files goes unwatched."""
        real = getattr(owner, name)

        @functools.wraps(real)
        def guarded(*arguments: Any, **options: Any) -> Any:
            if getattr(self._inside, "is_so", False):
                return real(*arguments, **options)
            self._inside.is_so = True
            try:
                return handle(real, *arguments, **options)
            finally:
                self._inside.is_so = False

        guarded.__module__ = owner.__name__  # where pickle looks for it
        setattr(owner, name, _Unbound(guarded))
        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if real in supporting:
                supporting.add(getattr(owner, name))

    def to_write(
        self, path: Any, keeps_content: bool = False, is_checkpoint: bool = False, at: Any = None
    ) -> Any:
        if (real := _resolve(path, at)) is None:
            return path
        target = self.diversions.for_writing(real, keeps_content, is_checkpoint)
        return path if target == real else target

    def to_read(self, path: Any, at: Any = None, follow: bool = True) -> Any:
        if not _is_path(path) or not self.diversions.might_be_diverted(os.fsdecode(path)):
            return path
        real = str(_resolve(path, at, follow))
        target = self.diversions.for_reading(real)
        return path if target == real else target

    def open(self, real: _Call, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        if set(mode) & set("wax+"):
            self._refuse_if_exclusive("x" in mode, file)
            return real(self.to_write(file, keeps_content="w" not in mode), mode, *rest, **options)
        return real(self.to_read(file), mode, *rest, **options)

    def open_descriptor(self, real: _Call, path: Any, flags: int, *rest: Any, **options: Any) -> Any:
        at = options.get("dir_fd")
        if flags & _WRITING and not flags & os.O_DIRECTORY:  # which is a part of O_TMPFILE
            self._refuse_if_exclusive(bool(flags & os.O_EXCL), path, at)
            return real(self.to_write(path, not flags & os.O_TRUNC, at=at), flags, *rest, **options)
        return real(self.to_read(path, at), flags, *rest, **options)

    def stat(self, real: _Call, path: Any, **options: Any) -> Any:
        follows = options.get("follow_symlinks", real.__name__ == "stat")
        return real(self.to_read(path, options.get("dir_fd"), follows), **options)

    def truncate(self, real: _Call, path: Any, length: int) -> Any:
        return real(self.to_write(path, keeps_content=True), length)

    def remove(self, real: _Call, path: Any, *, dir_fd: int | None = None) -> None:
        if target := self.diversions.for_removing(str(_resolve(path, dir_fd, follow=False))):
            real(target)

    def make_folder(self, real: _Call, path: Any, *rest: Any, **options: Any) -> None:
        wanted = str(_resolve(path, options.get("dir_fd"), follow=False))
        target = self.diversions.for_reading(wanted)
        real(path if target == wanted else target, *rest, **options)
        self.diversions.note_made(target)

    def make_link(self, real: _Call, src: Any, dst: Any, *rest: Any, **options: Any) -> None:
        wanted = str(_resolve(dst, options.get("dir_fd"), follow=False))
        target = self.diversions.for_reading(wanted)
        real(src, dst if target == wanted else target, *rest, **options)
        self.diversions.note_made(target)

    def make_hard_link(self, real: _Call, src: Any, dst: Any, **options: Any) -> None:
        """A write through a second name would reach the user's file, so that gets a copy."""
        source = self.diversions.for_reading(str(_resolve(src, options.get("src_dir_fd"))))
        self._refuse_if_exclusive(True, dst, options.get("dst_dir_fd"))
        target = self.to_write(_resolve(dst, options.get("dst_dir_fd"), follow=False))
        is_shared = not self.diversions.is_the_users(source) and source == _resolve(src)
        (real if is_shared else shutil.copy2)(source, target)

    def rename(
        self, real: _Call, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
    ) -> None:
        named, wanted = str(_resolve(src, src_dir_fd, False)), str(_resolve(dst, dst_dir_fd, False))
        source = self.diversions.for_reading(named)
        os.lstat(source)  # a missing source must fail before its target is diverted
        is_the_users = self.diversions.is_the_users(source)
        if is_the_users and os.path.isdir(source) and not os.path.islink(source):
            self.stop(f"would move the folder {source}")
        target = self.diversions.for_writing(wanted)
        if is_the_users:
            self.diversions.for_removing(source)
            shutil.copy2(source, target, follow_symlinks=False)
        elif (source, target) == (named, wanted) or os.path.isdir(target):
            real(source, target)
        else:
            shutil.move(source, target)  # the diverted files may be on another disk

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Sees the calls that go round the wrappers, such as `io.FileIO`."""
        if event == "open":
            paths = arguments[:1] if arguments[2] & _WRITING and not arguments[2] & os.O_EXCL else ()
        elif event == "os.rename":
            paths = arguments[:2]
        elif event in ("os.remove", "os.truncate"):
            paths = arguments[:1]
        else:
            return
        if paths and not getattr(self._inside, "is_so", False):
            for path in filter(
                None, (_resolve(one, follow=event in ("open", "os.truncate")) for one in paths)
            ):
                if os.path.isfile(path) and os.path.getsize(path) and self.diversions.is_the_users(path):
                    self.stop(f"would replace {path}")

    def stop(self, deed: str) -> None:
        """Not by an exception, which the script might catch."""
        with open(f"{self._job.folder}/refusal", "wb") as file:
            file.write(os.fsencode(deed))
        os._exit(2)

    def _refuse_if_exclusive(self, is_exclusive: bool, path: Any, at: Any = None) -> None:
        real = _resolve(path, at, follow=False)
        if is_exclusive and real and os.path.lexists(self.diversions.for_reading(real)):
            raise FileExistsError(17, "File exists", os.fspath(path))


class _Unbound:
    """Like the built-in that it replaces, it does not become a method when a class holds it."""

    def __init__(self, function: _Call) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)

    def __reduce__(self) -> str:
        return self._function.__name__


def protect(job: Job) -> Guard:
    guard = Guard(job)
    for owner, names, handle in (
        (builtins, ["open"], guard.open),
        (io, ["open"], guard.open),
        (os, ["open"], guard.open_descriptor),
        (os, ["stat", "lstat"], guard.stat),
        (os, ["truncate"], guard.truncate),
        (os, ["remove", "unlink", "rmdir"], guard.remove),
        (os, ["rename", "replace"], guard.rename),
        (os, ["mkdir"], guard.make_folder),
        (os, ["symlink"], guard.make_link),
        (os, ["link"], guard.make_hard_link),
    ):
        for name in names:
            guard.wrap(owner, name, handle)
    sys.addaudithook(guard.audit)
    return guard


def protect_from_torch(guard: Guard) -> None:
    """These write from C++, where no wrapper of `open` sees them."""
    torch: Any = sys.modules["torch"]
    torch.save = torch.serialization.save = _saving(guard, torch.save, "f")
    torch.jit.save = _saving(guard, torch.jit.save, "f")
    torch.jit.RecursiveScriptModule.save = _saving(guard, torch.jit.RecursiveScriptModule.save, "f")
    torch.jit.ScriptModule.save = _saving(guard, torch.jit.ScriptModule.save, "f")


def protect_from_safetensors(guard: Guard) -> None:
    library: Any = sys.modules["safetensors"]
    library.serialize_file = _saving(guard, library.serialize_file, "filename")


def _saving(guard: Guard, save: _Call, keyword: str) -> _Call:
    """Each takes its path as the second argument."""

    @functools.wraps(save)
    def guarded(*given: Any, **options: Any) -> Any:
        arguments = list(given)
        if keyword in options:
            options[keyword] = guard.to_write(options[keyword], is_checkpoint=True)
        elif len(arguments) > 1:
            arguments[1] = guard.to_write(arguments[1], is_checkpoint=True)
        return save(*arguments, **options)

    return guarded


def _is_path(path: Any) -> bool:
    return isinstance(path, (str, bytes, os.PathLike))


def _resolve(path: Any, at: int | None = None, follow: bool = True) -> str | None:
    """None for a descriptor or a file object. `at` is the folder that a relative path starts from."""
    if not _is_path(path):
        return None
    path = os.path.join("" if at is None else f"/proc/self/fd/{at}", os.fsdecode(path))
    folder, name = os.path.split(path.rstrip("/"))
    is_plain = not follow and name not in ("", ".", "..")
    return os.path.join(os.path.realpath(folder), name) if is_plain else os.path.realpath(path)
