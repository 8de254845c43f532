"""Make the calls that change files follow the `WritePolicy`. A write that slips past stops the run."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..protocol import Job
from . import listings
from .policy import WritePolicy

_WRITING = os.O_WRONLY | os.O_RDWR
_Call = Callable[..., Any]


class Guard:
    def __init__(self, job: Job) -> None:
        self.policy = WritePolicy(job)
        self.overlay, self._job = self.policy.overlay, job
        self._thread = threading.local()

    @contextmanager
    def guarding(self, is_on: bool) -> Iterator[None]:
        before, self._thread.is_unguarded = getattr(self._thread, "is_unguarded", False), not is_on
        try:
            yield
        finally:
            self._thread.is_unguarded = before

    def wrap(self, owner: Any, name: str, handle: _Call) -> None:
        """Replaces a call by `handle`, which gets the real call and its arguments, and is not guarded."""
        real = getattr(owner, name)

        @functools.wraps(real)
        def guarded(*arguments: Any, **options: Any) -> Any:
            if getattr(self._thread, "is_unguarded", False):
                return real(*arguments, **options)
            with self.guarding(False):
                return handle(real, *arguments, **options)

        guarded.__module__ = owner.__name__  # where pickle looks for it
        setattr(owner, name, _Unbound(guarded))
        # Before Python 3.11, pathlib keeps its own references, and an editable install imports it before us.
        accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
        for key in [key for key, call in vars(accessor).items() if call is real] if accessor else ():
            setattr(accessor, key, getattr(owner, name))
        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if real in supporting:
                supporting.add(getattr(owner, name))

    def to_write(
        self, path: Any, keeps_content: bool = False, is_checkpoint: bool = False, at: Any = None
    ) -> Any:
        if not _is_path(path):
            return path
        target = self.policy.for_writing(self._resolve(path, at), keeps_content, is_checkpoint)
        if target == _real_path(path, at):
            return path
        self.overlay.names.add(os.path.basename(os.fsdecode(path)))  # it may be a link to the diverted file
        return target

    def to_read(self, path: Any, at: Any = None, follow: bool = True) -> Any:
        if not _is_path(path) or not self.overlay.might_cover(os.fsdecode(path)):
            return path
        target = self.overlay.place_of(self._resolve(path, at, follow))
        return path if target == _real_path(path, at, follow) else target

    def open(self, real: _Call, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        target = self.to_read(file)
        if set(mode) & set("wax+") and _is_path(file) and not os.path.isdir(target):
            self._refuse_if_exclusive("x" in mode, file)
            target = self.to_write(file, keeps_content="w" not in mode)
        # An opener may ignore the name, as tempfile's does, and pathlib's in Python 3.9.
        with self.guarding(bool(options.get("opener"))):
            return real(target, mode, *rest, **options)

    def open_descriptor(self, real: _Call, path: Any, flags: int, *rest: Any, **options: Any) -> Any:
        at = options.get("dir_fd")
        if flags & _WRITING and not flags & os.O_DIRECTORY:  # which is a part of O_TMPFILE
            self._refuse_if_exclusive(bool(flags & os.O_EXCL), path, at)
            return real(self.to_write(path, not flags & os.O_TRUNC, at=at), flags, *rest, **options)
        return real(self.to_read(path, at), flags, *rest, **options)

    def look_up(self, real: _Call, path: Any, *rest: Any, **options: Any) -> Any:
        follows = options.get("follow_symlinks", real.__name__ not in ("lstat", "readlink"))
        return real(self.to_read(path, options.get("dir_fd"), follows), *rest, **options)

    def truncate(self, real: _Call, path: Any, length: int) -> Any:
        return real(self.to_write(path, keeps_content=True), length)

    def remove(self, real: _Call, path: Any, *, dir_fd: int | None = None) -> None:
        if target := self.policy.for_removing(self._resolve(path, dir_fd, follow=False)):
            real(target)

    def remove_folder(self, real: _Call, path: Any, *, dir_fd: int | None = None) -> None:
        folder = self._resolve(path, dir_fd, follow=False)
        if self.overlay.listing(folder):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), os.fspath(path))
        self.remove(real, folder)
        self.overlay.forget(folder)

    def make_folder(self, real: _Call, path: Any, *rest: Any, **options: Any) -> None:
        if not self.policy.take_over(self._resolve(path, options.get("dir_fd"), follow=False)):
            real(self._to_make(path, options.get("dir_fd")), *rest, **options)

    def make_link(self, real: _Call, src: Any, dst: Any, *rest: Any, **options: Any) -> None:
        real(src, self._to_make(dst, options.get("dir_fd")), *rest, **options)
        self.overlay.names.add(os.path.basename(os.fsdecode(dst)))  # it may lead to a diverted file

    def make_hard_link(self, real: _Call, src: Any, dst: Any, **options: Any) -> None:
        """A write through a hard link would reach the user's file, so such a file is copied instead."""
        named = self._resolve(src, options.get("src_dir_fd"))
        source, target = self.overlay.place_of(named), self._to_make(dst, options.get("dst_dir_fd"))
        is_real = source == named and not self.overlay.covers(self._resolve(target))
        (real if is_real and not self.policy.is_the_users(source) else shutil.copy2)(source, target)

    def rename(
        self, real: _Call, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
    ) -> None:
        named, wanted = self._resolve(src, src_dir_fd, False), self._resolve(dst, dst_dir_fd, False)
        source = self.overlay.place_of(named)
        os.lstat(source)  # a missing source must fail before its target is diverted
        must_stay = self.policy.must_stay(source)
        if _is_folder(source) and self.policy.is_the_users(source):
            self.stop(f"would move the folder {source}")
        goes_aside = must_stay or source != named
        target = self.policy.divert(wanted) if goes_aside else self.policy.for_writing(wanted)
        if source == target or (
            not must_stay and (_is_folder(target) or (source, target) == (named, wanted))
        ):
            real(source, target)
            return
        if os.path.islink(target):  # a copy would write through it
            os.remove(target)
        if not must_stay:
            shutil.move(source, target)  # the diverted files may be on another disk
            return
        if _is_folder(source):
            with self.guarding(True):  # to take its diverted files along
                shutil.copytree(named, wanted, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
        self.policy.for_removing(source)
        self.overlay.forget(source)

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
        if paths and not getattr(self._thread, "is_unguarded", False):
            with self.guarding(False):
                follow = event in ("open", "os.truncate")
                for path in (_real_path(one, None, follow) for one in paths if _is_path(one)):
                    if os.path.isfile(path) and os.path.getsize(path) and self.policy.is_the_users(path):
                        self.stop(f"would replace {path}")

    def stop(self, deed: str) -> None:
        """Ends the process at once, since the script might catch an exception."""
        with open(f"{self._job.folder}/refusal", "wb") as file:
            file.write(os.fsencode(deed))
        os._exit(2)

    def _to_make(self, path: Any, at: Any) -> Any:
        self._refuse_if_exclusive(True, path, at)
        return self.to_write(path, at=at)

    def _refuse_if_exclusive(self, is_exclusive: bool, path: Any, at: Any = None) -> None:
        is_named = is_exclusive and _is_path(path)
        if is_named and os.path.lexists(self.overlay.place_of(self._resolve(path, at, follow=False))):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))

    def _resolve(self, path: Any, at: int | None = None, follow: bool = True) -> str:
        if self.overlay.is_empty():
            return _real_path(path, at, follow)
        return self.overlay.resolve(_starting_at(path, at), follow)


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
        (os, ["stat", "lstat", "access", "readlink", "chdir", "chmod", "chown", "utime"], guard.look_up),
        (os, ["getxattr", "setxattr", "listxattr", "removexattr"], guard.look_up),
        (os, ["listdir"], functools.partial(listings.list_folder, guard.overlay)),
        (os, ["scandir"], functools.partial(listings.scan_folder, guard.overlay)),
        (os, ["truncate"], guard.truncate),
        (os, ["remove", "unlink"], guard.remove),
        (os, ["rmdir"], guard.remove_folder),
        (os, ["rename", "replace"], guard.rename),
        (os, ["mkdir"], guard.make_folder),
        (os, ["symlink"], guard.make_link),
        (os, ["link"], guard.make_hard_link),
    ):
        for name in names:
            guard.wrap(owner, name, handle)
    sys.addaudithook(guard.audit)
    return guard


def _is_path(path: Any) -> bool:
    """A descriptor or a file object is not a path."""
    return isinstance(path, (str, bytes, os.PathLike))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _starting_at(path: Any, folder: int | None) -> str:
    return os.path.join("" if folder is None else f"/proc/self/fd/{folder}", os.fsdecode(path))


def _real_path(path: Any, at: int | None = None, follow: bool = True) -> str:
    """Resolves a path as Linux would, which knows of no diverted file."""
    whole = _starting_at(path, at)
    folder, name = os.path.split(whole.rstrip("/"))
    is_plain = not follow and name not in ("", ".", "..")
    return os.path.join(os.path.realpath(folder), name) if is_plain else os.path.realpath(whole)
