"""The user's own frames in order, from images, a folder or a video. A few are decoded ahead."""

import itertools
import logging
import os
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from flowtrain.data.folders import name_series, natural_order
from flowtrain.data.images import FRAME_SUFFIXES, opencv_silenced, read_frame
from flowtrain.data.read_ahead import READS_AHEAD, read_ahead
from flowtrain.data.reading import check_pixels, check_same_size, read_start
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError

_USUAL_RATE = 25.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Images:
    paths: list[Path]
    frames_per_second = _USUAL_RATE

    @property
    def count(self) -> int:
        return len(self.paths)

    def name(self, index: int) -> str:
        return self.paths[index].stem

    def frames(self) -> Generator[Frame, None, None]:
        shape, reads = None, (partial(read_frame, path) for path in self.paths)
        # OpenCV has one log level for all threads, which would otherwise restore it under each other.
        with opencv_silenced(), closing(read_ahead(reads, threads=READS_AHEAD)) as frames:
            for path, frame in zip(self.paths, frames, strict=True):
                shape = shape or frame.shape
                check_same_size(path, frame.shape, self.paths[0], shape)
                yield frame


class Video:
    def __init__(self, path: Path) -> None:
        read_start(path, 64)
        self.paths = [path]
        capture = self._open()
        try:
            width, height, count, rate = (
                capture.get(getattr(cv2, f"CAP_PROP_{key}"))
                for key in ("FRAME_WIDTH", "FRAME_HEIGHT", "FRAME_COUNT", "FPS")
            )
        finally:
            capture.release()
        check_pixels(path, int(width), int(height))
        self.count = max(int(count), 0)  # in some containers only an estimate, or 0
        self.frames_per_second = rate if 0 < rate <= 1000 else _USUAL_RATE

    def name(self, index: int) -> str:
        return f"{index:06d}"

    def frames(self) -> Generator[Frame, None, None]:
        # The capture closes with its last reference. A release() here could come in the middle of a read.
        reads, read = itertools.repeat(partial(_next_frame, self._open())), 0
        with closing(read_ahead(reads, threads=1)) as frames:
            while (frame := next(frames)) is not None:
                read += 1
                yield frame
        if read < 2:
            raise FlowtrainError(f"{self.paths[0]}: flow needs two frames, and {read} could be decoded")
        if read < self.count - 2:
            log.warning(
                "%s: only %d of about %d frames could be decoded; it may be truncated",
                *(self.paths[0], read, self.count),
            )

    def _open(self) -> cv2.VideoCapture:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # its complaints name no file
        with opencv_silenced():
            # Absolute, or FFmpeg would take a name with a colon for a protocol.
            capture = cv2.VideoCapture(str(self.paths[0].absolute()), cv2.CAP_FFMPEG)
        if not capture.isOpened():
            raise FlowtrainError(f"{self.paths[0]}: truncated, damaged or not a video that OpenCV decodes")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture


def _next_frame(capture: cv2.VideoCapture) -> Frame | None:
    frame = capture.read()[1]
    return None if frame is None else np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), dtype=np.uint8)


def open_footage(paths: Sequence[Path]) -> Images | Video:
    """Two images keep their order. More are sorted as a folder is, since a shell puts 10 before 2."""
    for path in paths:
        if not path.exists():
            raise FlowtrainError(f"{path}: no such file or folder")
    if len(paths) == 2:
        return Images(list(paths))
    if len(paths) > 2:
        return _in_order(paths)
    if paths[0].is_dir():
        return _in_order(_frames_in(paths[0]))
    if paths[0].suffix.lower() in FRAME_SUFFIXES:
        raise FlowtrainError(f"{paths[0]}: is one image; give the second too, or their folder")
    return Video(paths[0])


def _frames_in(folder: Path) -> list[Path]:
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise FlowtrainError(f"{folder}: cannot be read: {error.strerror}") from error
    frames = [
        p for p in paths if p.suffix.lower() in FRAME_SUFFIXES and not p.stem.endswith(("_colour", "_flow"))
    ]
    below = [path for path in paths if path.is_dir() and path.name != "__MACOSX"]
    if not frames and len(below) == 1 and not below[0].is_symlink():
        return _frames_in(below[0])
    if len(frames) < 2:
        raise FlowtrainError(f"{folder}: flow needs two images, and this folder has {len(frames)}")
    return frames


def _in_order(paths: Sequence[Path]) -> Images:
    ordered = sorted(paths, key=lambda path: natural_order(path.stem))
    for one, other in itertools.pairwise(ordered):
        if one.stem == other.stem:
            raise FlowtrainError(f"{one} and {other} have the same name, so their order is not known")
    if len(series := [one for one in name_series(path.stem for path in ordered) if len(one) > 1]) > 1:
        raise FlowtrainError(
            f"{ordered[0].parent}: holds series like {series[0][0]} and {series[1][0]}, which would be "
            "paired with each other; give one, as in DIR/left_*.png"
        )
    return Images(ordered)
