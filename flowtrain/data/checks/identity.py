"""Tell whether pairs are the same ones, cheaply enough to ask of a large data set at every start."""

import filecmp
import hashlib
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from flowtrain.data.layouts.pair_files import PairFiles
from flowtrain.data.sample import Sample

_SKETCH_BYTES = 4096
_PAIRS_READ_WHOLE = 32
_FEWEST_FLOW_VALUES = 200


def fingerprints(pairs: list[PairFiles]) -> list[str]:
    """Describe each pair whatever its path: a few by their files' checksums, the rest by their sizes."""
    step = math.ceil(len(pairs) / _PAIRS_READ_WHOLE)
    return [_fingerprint(pair, reads_all=place % step == 0) for place, pair in enumerate(pairs)]


def _fingerprint(pair: PairFiles, reads_all: bool) -> str:
    paths = pair.first, pair.second, pair.flow
    try:
        if reads_all:
            return " ".join(f"{zlib.crc32(path.read_bytes()):08x}" for path in paths)
        return " ".join(str(path.stat().st_size) for path in paths)
    except OSError:
        return "unreadable"


class KnownPairs:
    """Recognises its pairs under any other path, by their flow file or by their two frames.

    So Sintel's passes, which share their flow, count as the same pairs, and so does a pair in reverse.
    With `knows_copies`, it also recognises byte-for-byte copies of the frames.
    """

    def __init__(self, pairs: list[PairFiles], knows_copies: bool) -> None:
        self._files = {inode for pair in pairs for inode in _inodes(pair)}
        self._by_sketch = defaultdict(list)
        for pair in pairs if knows_copies else ():
            self._by_sketch[_sketch(pair.first)].append(pair)
        self._sizes = {size for size, _ in self._by_sketch}

    def __contains__(self, pair: PairFiles) -> bool:
        with suppress(OSError):
            if not self._files.isdisjoint(_inodes(pair)):
                return True
            if pair.first.stat().st_size in self._sizes:
                alike = self._by_sketch.get(_sketch(pair.first), ())
                return any(_is_copy(pair, other) for other in alike)
        return False


class KnownContents:
    """Recognises its pairs by their pixels, for a data set that does not say which files it reads.

    As in KnownPairs, the two frames in either order identify a pair, and so does its flow. Different scenes
    can share a simple motion, so flow counts only if it is rich and no two known pairs have it.
    """

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._frames, flows = set[frozenset[bytes]](), Counter[bytes]()
        for sample in samples:
            self._frames.add(_frames_digest(sample))
            if len(np.unique(sample.flow[::4, ::4])) >= _FEWEST_FLOW_VALUES:
                flows[_flow_digest(sample)] += 1
        self._flows = {digest for digest, count in flows.items() if count == 1}

    def __contains__(self, sample: Sample) -> bool:
        return _flow_digest(sample) in self._flows or _frames_digest(sample) in self._frames


def _frames_digest(sample: Sample) -> frozenset[bytes]:
    return frozenset(hashlib.sha256(frame.tobytes()).digest() for frame in (sample.first, sample.second))


def _flow_digest(sample: Sample) -> bytes:
    return hashlib.sha256(sample.flow[::4, ::4].tobytes()).digest()


def _inodes(pair: PairFiles) -> list[object]:
    """Identify the flow file and the unordered frames by device and inode, which links share."""
    try:
        first, second, flow = (path.stat() for path in (pair.first, pair.second, pair.flow))
    except OSError:
        return []
    return [(flow.st_dev, flow.st_ino), frozenset((frame.st_dev, frame.st_ino) for frame in (first, second))]


def _sketch(path: Path) -> tuple[int, int]:
    """Return the size and a checksum of the middle, since uncompressed frames all have one size."""
    with suppress(OSError), path.open("rb") as file:
        file.seek((size := path.stat().st_size) // 2)
        return size, zlib.crc32(file.read(_SKETCH_BYTES))
    return -1, 0


def _is_copy(pair: PairFiles, other: PairFiles) -> bool:
    has_same_first = filecmp.cmp(pair.first, other.first, shallow=False)
    return has_same_first and filecmp.cmp(pair.second, other.second, shallow=False)
