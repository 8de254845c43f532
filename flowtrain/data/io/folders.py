"""List a folder once, and look files up by their stem, in any format and any case of suffix."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from flowtrain.data.io.flow_files import FLOW_SUFFIXES, UNREAD_FLOW_SUFFIXES, read_flow
from flowtrain.data.io.flow_formats import looks_like_kitti
from flowtrain.data.io.images import FRAME_SUFFIXES
from flowtrain.data.io.reading import naming_read_errors
from flowtrain.errors import NotFlowError, UnsupportedError

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
log = logging.getLogger(__name__)


class Folder:
    """A folder that does not exist is empty. Hidden files, and folders such as __MACOSX, are skipped."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path / name)

    def first_of(self, *names: str) -> "Folder":
        """Return the first of these subfolders that exists, or else the first one named."""
        return self / next((name for name in names if (self.path / name).is_dir()), names[0])

    def folders(self, pattern: str = ".*") -> list[str]:
        return sorted(name for name in self._listing[0] if re.fullmatch(pattern, name, re.DOTALL))

    def stems(self, suffixes: Sequence[str]) -> list[str]:
        """Return the stems of the files that have one of these suffixes."""
        return [stem for stem, names in self._listing[1].items() if not names.keys().isdisjoint(suffixes)]

    def numbers(self, pattern: str, suffixes: Sequence[str]) -> set[str]:
        """Return what the pattern's first group captures in each stem that it matches."""
        fits = re.compile(pattern).fullmatch
        return {match[1] for stem in self.stems(suffixes) if (match := fits(stem))}

    def file(self, stem: str, suffixes: Sequence[str]) -> Path:
        """Return the file with the first suffix that exists, or else the path that it should have."""
        names = self._listing[1].get(stem, {})
        return self.path / next((names[end] for end in suffixes if end in names), stem + suffixes[0])

    def files(self, stem: str, suffixes: Sequence[str]) -> list[Path]:
        return [self.path / name for end, name in self._listing[1].get(stem, {}).items() if end in suffixes]

    def frame(self, stem: str, usual: str = ".png") -> Path:
        return self.file(stem, (usual, *FRAME_SUFFIXES))

    def flow(self, stem: str, usual: str = ".flo") -> Path:
        return self.file(stem, (usual, *FLOW_SUFFIXES, *UNREAD_FLOW_SUFFIXES))

    @cached_property
    def _listing(self) -> tuple[list[str], dict[str, dict[str, str]]]:
        """Return the subfolders' names, and the files' names by stem and then by lower-case suffix."""
        folders: list[str] = []
        files: dict[str, dict[str, str]] = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.path) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir", "lost+found"):
                    continue
                if entry.is_dir():
                    folders.append(entry.name)
                else:
                    stem, _, suffix = entry.name.rpartition(".")
                    files.setdefault(stem, {})[f".{suffix.lower()}"] = entry.name
        return folders, files


def flow_files_below(root: Path) -> list[Path]:
    """In natural order, and at any depth."""
    found, waiting, seen = [], [Folder(root)], set()
    with naming_read_errors(root):
        while waiting:
            folder = waiting.pop()
            if (place := folder.path.resolve()) not in seen:  # Links may form a loop.
                seen.add(place)
                waiting += [folder / name for name in folder.folders()]
                found += [
                    one for stem in folder.stems(FLOW_SUFFIXES) for one in folder.files(stem, FLOW_SUFFIXES)
                ]
    flows = filter(_holds_flow, found)
    return sorted(flows, key=lambda path: [natural_order(part) for part in (*path.parent.parts, path.stem)])


def _holds_flow(path: Path) -> bool:
    """Pictures and NumPy's files also hold frames, depth and camera poses."""
    if path.suffix.lower() == ".png":
        return looks_like_kitti(path)
    if path.suffix.lower() in (".npy", ".npz"):
        try:
            read_flow(path)
        except (NotFlowError, UnsupportedError) as error:
            log.warning("left out %s", error)
            return False
    return True


def natural_order(name: str) -> tuple[list[str | Decimal], str]:
    """A sort key that puts frame2 before frame10, and 0.05 before 0.1."""
    parts = _NUMBER.split(name.casefold())
    return [Decimal(part) if place % 2 else part for place, part in enumerate(parts)], name
