"""The temporary copy of the user's project that a side runs in."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from flowtrain.compare.project.repository import Project, Revision
from flowtrain.errors import FlowtrainError

# Anything larger that is in no revision is taken for data, and linked.
_MOST_COPIED_BYTES, _MOST_COPIED_FILES = 2**24, 500
_MIRRORED_PARENTS, _MOST_NEIGHBOURS = 3, 500
_NOT_COMPARED = ("__pycache__", ".git")


class Copy:
    """It holds the project at `revision`, the `untracked` files, and a symbolic link for each of `links`."""

    def __init__(
        self, project: Project, revision: Revision, place: Path, untracked: list[str], links: list[Path]
    ) -> None:
        self.project, self._revision, self._place = project, revision, place
        self._untracked, self._links = untracked, links
        # The copy lies under the project's whole path, so that ../data can be linked beside it.
        self.root = self._twin(project.root)
        self.working_folder = self._twin(project.folder)
        self._make()

    def redirect(self, word: str) -> str:
        """Leads a command's absolute paths into the copy, or both sides would get the user's working tree."""

        def lead(found: re.Match[str]) -> str:
            path = Path(found[0])
            is_own = not self.is_shared(path) and ".." not in path.parts
            return f"{self.root}{found[1]}" if is_own else found[0]

        project = re.escape(str(self.project.root))
        return re.sub(rf"(?<![^\s=:'\"]){project}((?:/[^\s:;'\"]*)?)(?![^\s:;'\"])", lead, word)

    def is_shared(self, path: Path) -> bool:
        """Whether this path in the user's project belongs to no revision, as linked or ignored data does."""
        return any(path.is_relative_to(one) for one in self.shared)

    def reset(self) -> None:
        """Undoes what a run wrote, so that the next does not resume from its checkpoint."""
        now = dict(_entries(self._place))
        if not self._pristine.items() <= now.items():
            self._make()
            return
        for path in now.keys() - self._pristine.keys():
            if now[path] is None:
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def files(self) -> set[str]:
        inside = (path for path, state in self._pristine.items() if state and path.is_relative_to(self.root))
        return {path.relative_to(self.root).as_posix() for path in inside}

    def _make(self) -> None:
        shutil.rmtree(self._place, ignore_errors=True)
        self.shared = [self.project.root / name for name in self.project.ignored]
        try:
            self.root.mkdir(parents=True)
            self.project.export(self._revision, self.root)
            for name in self._untracked:
                self._add(self.project.root / name)
            for link in self._links:
                self._link(link)
            self.working_folder.mkdir(parents=True, exist_ok=True)
            self._link_the_neighbours()
        except OSError as error:
            label = self._revision.label
            raise FlowtrainError(f"{label} cannot be copied to {self._place}: {error}") from error
        self._pristine = dict(_entries(self._place))

    def _add(self, source: Path) -> None:
        target = self._twin(source)
        if source.name in _NOT_COMPARED or self.is_shared(source):
            return
        if _is_too_large(source):
            self._link(source)
        elif source.is_dir() and not source.is_symlink():
            if not os.path.lexists(target) or (target.is_dir() and not target.is_symlink()):
                target.mkdir(parents=True, exist_ok=True)
                for entry in source.iterdir():
                    self._add(entry)
        elif not os.path.lexists(target) and (source.is_file() or source.is_symlink()):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)

    def _link(self, source: Path) -> None:
        """Never hides a file of the revision. If that has this folder too, links what it lacks."""
        target = self._twin(source)
        if any(parent.is_symlink() for parent in target.parents):
            return
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source)
            self.shared.append(source)
        elif source.is_dir() and not target.is_symlink():
            for entry in source.iterdir():
                if not (entry.is_file() and self.project.is_tracked(entry)):
                    self._link(entry)

    def _link_the_neighbours(self) -> None:
        for folder in self.project.root.parents[:_MIRRORED_PARENTS]:
            with suppress(PermissionError):
                for entry in islice(folder.iterdir(), _MOST_NEIGHBOURS):
                    if not os.path.lexists(twin := self._twin(entry)):
                        twin.symlink_to(entry)

    def _twin(self, path: Path) -> Path:
        return self._place / path.relative_to("/")


def changed_files(first: Copy, second: Copy) -> list[str]:
    def is_same(a: Path, b: Path) -> bool:
        if a.is_symlink() or b.is_symlink():
            return a.is_symlink() and b.is_symlink() and a.readlink() == b.readlink()
        return filecmp.cmp(a, b, shallow=False)

    first.reset()
    second.reset()
    filecmp.clear_cache()
    shared = first.files() & second.files()
    different = {name for name in shared if not is_same(first.root / name, second.root / name)}
    return sorted(different | (first.files() ^ second.files()))


def _entries(folder: Path) -> Iterator[tuple[Path, tuple[int, int] | None]]:
    """Yields each file or link with its time and size, and each folder with None."""
    for entry in os.scandir(folder):
        if entry.name in _NOT_COMPARED:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield Path(entry), None
            yield from _entries(Path(entry))
        else:
            status = entry.stat(follow_symlinks=False)
            yield Path(entry), (status.st_mtime_ns, status.st_size)


def _is_too_large(path: Path) -> bool:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size > _MOST_COPIED_BYTES
    if (path / "pyvenv.cfg").exists() or not os.access(path, os.R_OK | os.X_OK):
        return True
    return len(list(islice(_entries(path), _MOST_COPIED_FILES + 1))) > _MOST_COPIED_FILES
