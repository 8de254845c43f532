"""The user's own pairs of frames in order, from images, a folder or a video. A few are decoded ahead."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from flowtrain.data.io.bit_depth import Scale, StoredFrame
from flowtrain.data.io.flow_files import FLOW_SUFFIXES
from flowtrain.data.io.folders import Folder
from flowtrain.data.io.images import FRAME_SUFFIXES, count_pages, opencv_silenced, read_page, read_stored
from flowtrain.data.io.read_ahead import READS_AHEAD, read_ahead
from flowtrain.data.io.reading import check_same_size
from flowtrain.data.io.series import FrameChoice, find_series, without_results
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError

Frames = Generator[Frame, None, None]
Pairs = Generator[tuple[Frame, Frame], None, None]
_USUAL_RATE = 25.0
log = logging.getLogger(__name__)


class Images:
    """Each run is a list of frames with no gap. No pair reaches from one run to the next."""

    frames_per_second = _USUAL_RATE

    def __init__(self, *runs: list[Path]) -> None:
        self._runs, self._firsts = runs, [path for run in runs for path in run[:-1]]
        self.paths = [path for run in runs for path in run]
        self.pair_count = len(self._firsts)

    def name(self, pair: int) -> str:
        return self._firsts[pair].stem

    def pairs(self) -> Pairs:
        for run in self._runs:
            with closing(_shown(partial(_read_images, run), lambda n, run=run: run[n])) as frames:  # type: ignore[misc]
                yield from itertools.pairwise(frames)


class Video:
    """Or a picture of several pages, such as a TIFF stack."""

    def __init__(self, path: Path) -> None:
        self.paths, rate = [path], 0.0
        if path.suffix.lower() in FRAME_SUFFIXES and path.suffix.lower() != ".gif":
            if (count := count_pages(path)) == 1:
                raise FlowtrainError(f"{path}: is one image; give the second too, or their folder")
            self._decode = partial(_read_pages, path, count)
        else:
            from flowtrain.data.io import video  # loading FFmpeg takes a while

            (count, rate), self._decode = video.describe(path), partial(video.decode, path)
        self.pair_count = max(count - 1, 0)  # in some containers only an estimate, or 0
        self.frames_per_second = rate if 0 < rate <= 1000 else _USUAL_RATE

    def name(self, pair: int) -> str:
        return f"{pair:06d}"

    def frames(self) -> Frames:
        return _shown(self._decode_ahead, lambda number: f"{self.paths[0]}, frame {number}")

    def pairs(self) -> Pairs:
        with closing(self.frames()) as frames:
            first = list(itertools.islice(frames, 2))
            if len(first) < 2:
                raise FlowtrainError(
                    f"{self.paths[0]}: flow needs two frames, and {len(first)} could be decoded"
                )
            yield from itertools.pairwise(itertools.chain(first, frames))

    def _decode_ahead(self) -> Generator[StoredFrame, None, None]:
        with closing(self._decode()) as decoded:
            reads = itertools.repeat(partial(next, decoded, None))
            with closing(read_ahead(reads, threads=1)) as frames:
                while (frame := next(frames)) is not None:
                    yield frame


def _read_images(paths: list[Path]) -> Generator[StoredFrame, None, None]:
    # OpenCV has one log level for all threads, which would otherwise restore it under each other.
    with opencv_silenced():
        yield from read_ahead((partial(read_stored, path) for path in paths), threads=READS_AHEAD)


def _read_pages(path: Path, count: int) -> Generator[StoredFrame, None, None]:
    yield from (read_page(path, page) for page in range(count))


def _shown(
    read: Callable[[], Generator[StoredFrame, None, None]], name: Callable[[int], Path | str]
) -> Frames:
    """All of one size, in 8 bits. Deeper frames are read twice, since one scale must suit them all."""
    scale, shape = None, None
    with closing(read()) as frames:
        for number, frame in enumerate(frames):
            shape = shape or frame.shape
            check_same_size(name(number), frame.shape, name(0), shape)
            if frame.dtype != np.uint8:
                scale = scale or Scale.of(_until_a_fault(read()))
            yield scale(frame) if scale else frame


def _until_a_fault(frames: Iterator[StoredFrame]) -> Iterator[StoredFrame]:
    with suppress(FlowtrainError):  # which is raised in its turn, after the pairs before it are written
        yield from frames


def open_footage(paths: Sequence[Path], choice: FrameChoice) -> Images | Video:
    """Two images keep their order. More are sorted as a folder is, since a shell puts 10 before 2."""
    for path in paths:
        if not path.exists():
            raise FlowtrainError(f"{path}: no such file or folder")
    if len(paths) == 2:
        return Images(list(paths))
    if len(paths) == 1 and not paths[0].is_dir():
        return Video(paths[0])
    by_stem: dict[str, Path] = {}
    for path in paths if len(paths) > 2 else _frames_in(paths[0]):
        if (other := by_stem.setdefault(path.stem, path)) is not path:
            raise FlowtrainError(f"{other} and {path} have the same name, so their order is not known")
    folders = defaultdict(list)
    for path in by_stem.values():
        folders[path.parent].append(path)
    # Each folder is a series, unless each holds just one frame.
    groups = list(folders.values()) if len(folders) < len(by_stem) else [list(by_stem.values())]
    return Images(*(run for group in groups for run in _runs(group, choice)))


def _frames_in(path: Path) -> list[Path]:
    folder = Folder(path)
    try:
        below, stems = folder.folders(), folder.stems(FRAME_SUFFIXES)
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be read: {error.strerror}") from error
    if not stems and len(below) == 1 and not (path / below[0]).is_symlink():
        return _frames_in(path / below[0])
    frames = [
        one
        for stem in without_results(stems, folder.stems(FLOW_SUFFIXES))
        for one in folder.files(stem, FRAME_SUFFIXES)
    ]
    if len(frames) < 2:
        others = f"; give one of its folders, such as {path / below[0]}" if below else ""
        raise FlowtrainError(f"{path}: flow needs two images, and this folder has {len(frames)}{others}")
    return frames


def _runs(paths: Sequence[Path], choice: FrameChoice) -> list[list[Path]]:
    folder, by_stem = paths[0].parent, {path.stem: path for path in paths}
    series = [
        one for one in find_series(folder, choice.chosen(folder, by_stem), choice) if len(one.names) > 1
    ]
    if unlike := next((one for one in series if one.template != series[0].template), None):
        raise FlowtrainError(
            f"{folder}: holds series like {series[0].names[0]} and {unlike.names[0]}; "
            f"choose one, as in {choice.example(series[0].template)}"
        )
    runs = [[by_stem[name] for name in run] for one in series for run in one.runs() if len(run) > 1]
    if not runs:
        names = ", ".join(path.name for path in sorted(paths)[:4])
        raise FlowtrainError(
            f"{folder}: no frame follows another among {names}; mark the frame's number with #, as in "
            f"{choice.prefix}frames='name_#', or give two images"
        )
    if len(series) > 1:
        log.info(
            "%d series, such as %s and %s, are each paired alone",
            len(series),
            *(s.names[0] for s in series[:2]),
        )
    if gaps := [gap for one in series for gap in one.gaps()]:
        log.info("%s", choice.describe_gaps(gaps))
    lone = sorted(by_stem.keys() - {name for one in series for name in one.names})
    if lone and not choice.pattern:
        log.info("left out %d image(s) of no series, such as %s", len(lone), by_stem[lone[0]].name)
    return runs
