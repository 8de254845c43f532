"""The input of `predict`: pairs of frames in order, from images, a folder or a video."""

import itertools
import logging
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from flowtrain.data.io import video
from flowtrain.data.io.bit_depth import Scale, StoredFrame
from flowtrain.data.io.flow_files import FLOW_SUFFIXES
from flowtrain.data.io.folders import Folder
from flowtrain.data.io.images import FRAME_SUFFIXES, count_pages, opencv_silenced, read_page, read_stored
from flowtrain.data.io.reading import check_same_size, naming_read_errors
from flowtrain.data.io.series import FrameChoice, find_series, without_results
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError, require

Frames = Generator[StoredFrame, None, None]
Pairs = Generator[tuple[Frame, Frame], None, None]
READS_AHEAD = 4
USUAL_RATE = 25.0  # frames per second
EVERY_FRAME = range(sys.maxsize)
log = logging.getLogger(__name__)


class ImageSequence:
    """A segment is a list of frames with no gap. No pair reaches from one segment to the next."""

    frames_per_second = USUAL_RATE

    def __init__(self, *segments: list[Path]) -> None:
        self.segments = segments
        self.paths = [path for segment in segments for path in segment]
        self._firsts = [path for segment in segments for path in segment[:-1]]
        self.pair_count = len(self._firsts)

    def name(self, pair: int) -> str:
        return self._firsts[pair].stem

    def pairs(self) -> Pairs:
        for segment in self.segments:
            with closing(_in_eight_bits(partial(_read_images, segment), segment.__getitem__)) as frames:
                yield from itertools.pairwise(frames)


class Video:
    """A video, or an image of several pages such as a TIFF stack. Its frames count from 0."""

    def __init__(self, path: Path, wanted: range = EVERY_FRAME) -> None:
        self.paths, self.wanted, rate = [path], wanted, 0.0
        if is_image(path):
            count = count_frames_of_stack(path)
            self._decode = lambda: (read_page(path, page) for page in below(count, wanted))
        else:
            count, rate = video.describe(path)
            self._decode = partial(video.decode, path, wanted)
        self._claimed_count = count  # Some containers give only an estimate, or 0.
        self.pair_count = max(len(below(count, wanted)) - 1, 0)
        self.frames_per_second = (rate if 0 < rate <= 1000 else USUAL_RATE) / wanted.step

    def name(self, pair: int) -> str:
        return f"{self.wanted.start + pair * self.wanted.step:06d}"

    def frames(self) -> Frames:
        return _in_eight_bits(
            self._decode_ahead, lambda number: f"{self.paths[0]}, frame {self.wanted[number]}"
        )

    def pairs(self) -> Pairs:
        with closing(self.frames()) as frames:
            start = list(itertools.islice(frames, 2))
            if (count := len(start)) < 2:
                cause = f"flow needs two frames, and {count} could be decoded"
                if self.wanted != EVERY_FRAME:
                    length = f"its {self._claimed_count} frames" if self._claimed_count else "its frames"
                    cause = f"{_spelled(self.wanted)} leaves no pair of {length}, which count from 0"
                raise FlowtrainError(f"{self.paths[0]}: {cause}")
            yield from itertools.pairwise(itertools.chain(start, frames))

    def _decode_ahead(self) -> Frames:
        with closing(self._decode()) as decoded:
            frames = read_ahead(lambda _: next(decoded, None), itertools.count(), threads=1)
            with closing(frames):
                yield from itertools.takewhile(lambda frame: frame is not None, frames)


def is_image(path: Path) -> bool:
    """A GIF is read as a video."""
    return path.suffix.lower() in FRAME_SUFFIXES and path.suffix.lower() != ".gif"


def count_frames_of_stack(path: Path) -> int:
    if (count := count_pages(path)) == 1:
        raise FlowtrainError(f"{path}: is one image; give the second too, or their folder")
    return count


def wanted_frames(start: int, stop: int | None, stride: int, prefix: str = "") -> range:
    """From the user's keys, whose names start with `prefix`."""
    require(isinstance(start, int) and 0 <= start <= 1e12, f"{prefix}start", "from 0 to 1e12", start)
    require(isinstance(stride, int) and 1 <= stride <= 1e12, f"{prefix}stride", "from 1 to 1e12", stride)
    second = start + stride
    require(stop is None or stop > second, f"{prefix}stop", f"above {second}, to leave a pair", stop)
    return range(start, min(stop or sys.maxsize, sys.maxsize), stride)


def below(count: int, wanted: range) -> range:
    return range(wanted.start, min(count, wanted.stop), wanted.step)


def _spelled(wanted: range) -> str:
    keys = {"start": (wanted.start, 0), "stop": (wanted.stop, sys.maxsize), "stride": (wanted.step, 1)}
    return " ".join(f"{key}={value}" for key, (value, default) in keys.items() if value != default)


def read_ahead(read: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Generator[Any, None, None]:
    """Like `Executor.map`, but only READS_AHEAD items ahead of the caller, so memory does not grow."""
    pool = ThreadPoolExecutor(threads, "flowtrain-read")
    pending: deque[Future[Any]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > READS_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _read_images(paths: list[Path]) -> Frames:
    # OpenCV has one log level for all threads, so it is set here and not by each of them.
    with opencv_silenced():
        yield from read_ahead(read_stored, paths, threads=READS_AHEAD)


def _in_eight_bits(read: Callable[[], Frames], name_of: Callable[[int], Path | str]) -> Frames:
    """Yield 8-bit frames of one size. 16-bit frames are read twice, since one scale must suit them all."""
    scale, shape = None, None
    with closing(read()) as frames:
        for number, frame in enumerate(frames):
            shape = shape or frame.shape
            check_same_size(name_of(number), frame.shape, name_of(0), shape)
            if frame.dtype != np.uint8:
                scale = scale or Scale.of(_until_an_error(read()))
            yield scale(frame) if scale else frame


def _until_an_error(frames: Frames) -> Iterator[StoredFrame]:
    with suppress(FlowtrainError):  # The second reading raises it, after the pairs before it are written.
        yield from frames


def open_sequence(
    paths: Sequence[Path], choice: FrameChoice, wanted: range = EVERY_FRAME
) -> ImageSequence | Video:
    """Two images keep their order. More are sorted as a folder is, since a shell puts 10 before 2.

    `wanted` has the places of the frames to use, within the video or within each series of images.
    """
    for path in paths:
        if not path.exists():
            raise FlowtrainError(f"{path}: no such file or folder")
    if len(paths) == 2:
        if 0 not in wanted or 1 not in wanted:
            raise FlowtrainError(f"{_spelled(wanted)} leaves no pair of two images")
        return ImageSequence(list(paths))
    if len(paths) == 1 and not paths[0].is_dir():
        return Video(paths[0], wanted)
    return paired_images(paths if len(paths) > 2 else _frames_in(paths[0]), choice, wanted)


def paired_images(paths: Sequence[Path], choice: FrameChoice, wanted: range) -> ImageSequence:
    by_stem: dict[str, Path] = {}
    for path in paths:
        if (other := by_stem.setdefault(path.stem, path)) is not path:
            raise FlowtrainError(f"{other} and {path} have the same name, so their order is not known")
    folders = defaultdict(list)
    for path in by_stem.values():
        folders[path.parent].append(path)
    # Each folder is a series, unless each holds just one frame.
    groups = list(folders.values()) if len(folders) < len(by_stem) else [list(by_stem.values())]
    if not (segments := [segment for group in groups for segment in _segments(group, choice, wanted)]):
        raise FlowtrainError(
            f"{_spelled(wanted)} leaves no pair of {len(by_stem)} frames, which count from 0"
        )
    return ImageSequence(*segments)


def frames_of(folder: Folder) -> list[Path]:
    """Its images, without the results that `predict` and `show` have written among them."""
    stems = without_results(folder.stems(FRAME_SUFFIXES), folder.stems(FLOW_SUFFIXES))
    return [file for stem in stems for file in folder.files(stem, FRAME_SUFFIXES)]


def _frames_in(path: Path) -> list[Path]:
    folder = Folder(path)
    with naming_read_errors(path):
        inner, has_images = folder.folders(), bool(folder.stems(FRAME_SUFFIXES))
    if not has_images and len(inner) == 1 and not (path / inner[0]).is_symlink():
        return _frames_in(path / inner[0])
    if len(frames := frames_of(folder)) < 2:
        others = f"; give one of its folders, such as {path / inner[0]}" if inner else ""
        raise FlowtrainError(f"{path}: flow needs two images, and this folder has {len(frames)}{others}")
    return frames


def _segments(paths: Sequence[Path], choice: FrameChoice, wanted: range) -> list[list[Path]]:
    """Order one folder's images by their names, and split them at each gap and between series."""
    folder, by_stem = paths[0].parent, {path.stem: path for path in paths}
    found = find_series(folder, choice.chosen(folder, by_stem), choice)
    series = [one for one in found if len(one.names) > 1]
    if unlike := next((one for one in series if one.template != series[0].template), None):
        raise FlowtrainError(
            f"{folder}: holds series like {series[0].names[0]} and {unlike.names[0]}; "
            f"choose one, as in {choice.example(series[0].template)}"
        )
    segments = [names for one in series for names in one.segments() if len(names) > 1]
    if not segments:
        names = ", ".join(path.name for path in sorted(paths)[:4])
        raise FlowtrainError(
            f"{folder}: no frame follows another among {names}; mark the frame's number with #, as in "
            f"{choice.prefix}frames='name_#', or give two images"
        )
    if len(series) > 1:
        examples = series[0].names[0], series[1].names[0]
        log.info("%d series, such as %s and %s, are each paired alone", len(series), *examples)
    if gaps := [gap for one in series for gap in one.gaps()]:
        log.info("%s", choice.describe_gaps(gaps))
    lone = sorted(by_stem.keys() - {name for one in series for name in one.names})
    if lone and not choice.pattern:
        log.info("left out %d image(s) of no series, such as %s", len(lone), by_stem[lone[0]].name)
    used = {name for one in series for place, name in enumerate(one.names) if place in wanted}
    excerpts = ([by_stem[name] for name in names if name in used] for names in segments)
    return [excerpt for excerpt in excerpts if len(excerpt) > 1]
