"""Are these the same pairs? Cheap enough to ask of a large data set at every start."""

import filecmp
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from flowtrain.data.layouts.pair_files import PairFiles

_GLIMPSE_BYTES = 4096
_READ_WHOLE = 32  # pairs


def fingerprints(pairs: list[PairFiles]) -> list[str]:
    """The same at any path. They cover every file's size, and the contents of a few pairs' files."""
    step = -(-len(pairs) // _READ_WHOLE)
    return [_fingerprint(pair, reads_all=place % step == 0) for place, pair in enumerate(pairs)]


def _fingerprint(pair: PairFiles, reads_all: bool) -> str:
    paths = pair.first, pair.second, pair.flow
    try:
        return " ".join(
            f"{zlib.crc32(p.read_bytes()):08x}" if reads_all else str(p.stat().st_size) for p in paths
        )
    except OSError:
        return "unreadable"


class KnownPairs:
    """Recognises its pairs under any other path, by their flow file or by their two frames.

    So Sintel's passes, which share their flow, count as the same pairs, and so does a pair in reverse.
    """

    def __init__(self, pairs: list[PairFiles], knows_copies: bool) -> None:
        self._files = {mark for pair in pairs for mark in _marks(pair)}
        self._by_size = defaultdict(list)
        for pair in pairs if knows_copies else ():
            self._by_size[_glimpse(pair.first)].append(pair)
        self._sizes = {size for size, _ in self._by_size}

    def __contains__(self, pair: PairFiles) -> bool:
        with suppress(OSError):
            if not self._files.isdisjoint(_marks(pair)):
                return True
            alike = (
                self._by_size.get(_glimpse(pair.first), ())
                if pair.first.stat().st_size in self._sizes
                else ()
            )
            return any(_is_copy(pair.first, one.first) and _is_copy(pair.second, one.second) for one in alike)
        return False


def _marks(pair: PairFiles) -> list[object]:
    """Links to a file have its device and inode."""
    try:
        first, second, flow = (
            (one.st_dev, one.st_ino) for one in map(Path.stat, (pair.first, pair.second, pair.flow))
        )
    except OSError:
        return []
    return [flow, frozenset((first, second))]


def _glimpse(path: Path) -> tuple[int, bytes]:
    """Uncompressed frames all have one size, so a little from the middle tells most of them apart."""
    with suppress(OSError), path.open("rb") as file:
        file.seek((size := path.stat().st_size) // 2)
        return size, zlib.crc32(file.read(_GLIMPSE_BYTES)).to_bytes(4, "big")
    return -1, b""


def _is_copy(path: Path, other: Path) -> bool:
    return filecmp.cmp(path, other, shallow=False)
