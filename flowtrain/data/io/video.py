"""Decode and encode video with PyAV. Frames are turned and stretched as a player shows them."""

import logging
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from flowtrain.atomic import naming_write_errors
from flowtrain.data.io.bit_depth import StoredFrame
from flowtrain.data.io.orientation import Orientation
from flowtrain.data.io.reading import check_pixels, read_bytes
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError

_SLACK_SECONDS = 0.2  # containers round their length, and count an audio codec's padding
log = logging.getLogger(__name__)


def describe(path: Path) -> tuple[int, float]:
    """Return the header's number of frames, and frames per second. Either may be an estimate, or 0."""
    read_bytes(path, 64)  # An empty file or a Git LFS pointer gets an error of its own.
    with opened(path) as (container, stream):
        rate = float(stream.average_rate or stream.guessed_rate or 0)
        return stream.frames or round(rate * (container.duration or 0) / av.time_base), rate


def decode(path: Path, wanted: range) -> Generator[StoredFrame, None, None]:
    """Those before the first wanted frame are decoded too, since only counting tells a frame's number."""
    with opened(path) as (container, stream):
        stream.thread_type = "AUTO"
        count, end_seconds, has_failed, converter = 0, 0.0, False, VideoReformatter()
        for packet in readable_packets(container):
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                end_seconds = max(end_seconds, float((time + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream or (has_failed and not packet.size):
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                frames, has_failed = [], count > 0  # a cut video can start before its first key frame
            if frames and has_failed:  # going on would pair frames across the lost one
                raise FlowtrainError(f"{path}: is damaged after its first {count} frames")
            for frame in frames:
                if count in wanted:
                    yield as_shown(path, frame, stream.sample_aspect_ratio, converter)
                count += 1
                if count > wanted[-1]:
                    return
        if count > 1 and (has_failed or end_seconds < _promised_end_seconds(container, stream)):
            log.warning("%s: only its first %d frames could be decoded; it may be truncated", path, count)


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, Any]]:
    fault = FlowtrainError(f"{path}: truncated, or not a video that FFmpeg decodes")
    # Given a name, FFmpeg would interpret a colon or a % in it. A playlist may name only local files.
    with path.open("rb") as file:
        try:
            options = {"protocol_whitelist": "file"}
            container = av.open(file, "r", container_options=options, metadata_errors="replace")
        except (av.FFmpegError, OSError) as error:
            raise fault from error
        with container:
            stream: Any = container.streams.best("video")
            if stream is None or stream.codec_context is None or not stream.width:
                raise fault
            check_pixels(path, stream.width, stream.height)
            yield container, stream


def readable_packets(container: Any) -> Iterator[Any]:
    """Yield the packets of all streams, since the container is as long as its longest stream."""
    try:
        yield from container.demux()
    except av.FFmpegError:
        return  # The caller sees from the length that the end is lost.


def _promised_end_seconds(container: Any, stream: Any) -> float:
    # Some containers count their length from zero, and others from their first frame.
    seconds = (container.duration or 0) / av.time_base + min(0, container.start_time or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg reports the shortened length of a truncated AVI.
        seconds = max(seconds, float(stream.frames * stream.time_base))
    return float(seconds - max(_SLACK_SECONDS, 2 / (stream.average_rate or 25)))


def as_shown(path: Path, frame: Any, pixel_aspect: Any, converter: VideoReformatter) -> StoredFrame:
    """PyAV's shared converter would hang in a loader worker, since a fork leaves its threads behind."""
    width = round(frame.width * (pixel_aspect or 1))
    check_pixels(path, width, frame.height)
    # Only 16-bit video can hold fewer bits than it says.
    kind = "rgb48le" if frame.format.components[0].bits == 16 else "rgb24"
    pixels = converter.reformat(frame, width, format=kind, interpolation="BICUBIC").to_ndarray()
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return (Orientation() if matrix is None else Orientation.of_display_matrix(bytes(matrix))).turn(pixels)


class VideoWriter:
    """Writes MPEG-4 on a thread of its own. Closing it leaves the file playable, even after Ctrl-C."""

    def __init__(self, path: Path, frames_per_second: float, scratch: Path | None = None) -> None:
        """With a `scratch` file, that is written, and `path` is only what errors name."""
        self._path, self._file, self._count = path, scratch or path, 0
        self._rate = Fraction(frames_per_second).limit_denominator(int(60000 / max(frames_per_second, 1)))
        # Only this thread touches the encoder. That keeps the pictures in order, and Ctrl-C away from it.
        self._thread = ThreadPoolExecutor(1, "flowtrain-video")
        self._to_close = ExitStack()
        self._stream: Any = None

    def add(self, picture: Frame) -> Future[None]:
        written = self._thread.submit(self._write, picture)
        self._count += 1
        if self._count == 1:
            written.result()  # a video that cannot be made is refused before any other file is written
        return written

    def close(self) -> None:
        with self._thread:
            self._thread.submit(self._finish).result()

    def _write(self, picture: Frame) -> None:
        even = np.pad(picture, [(0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)], "edge")
        with self._naming_errors():
            if self._stream is None:
                self._open(even.shape[1], even.shape[0])
            if even.shape[:2] != (self._stream.height, self._stream.width):
                raise FlowtrainError(f"{self._path}: the series differ in size; set pictures=png")
            self._stream.container.mux(self._stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))

    def _open(self, width: int, height: int) -> None:
        self._file.unlink(missing_ok=True)  # If it is a link, its target must not be overwritten.
        file = self._to_close.enter_context(self._file.open("wb"))
        container = self._to_close.enter_context(av.open(file, "w", "mp4"))
        self._stream = container.add_stream("mpeg4", self._rate, {"qmin": "2", "qmax": "3"})
        self._stream.width, self._stream.height = width, height
        try:
            self._stream.codec_context.open()
        except av.FFmpegError:
            self._file.unlink()
            raise

    def _finish(self) -> None:
        with self._naming_errors(), self._to_close:
            if self._stream is not None and self._stream.codec_context.is_open:
                self._stream.container.mux(self._stream.encode(None))

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            with naming_write_errors(self._path):
                yield
        except av.FFmpegError as error:
            raise FlowtrainError(
                f"{self._path}: cannot be encoded ({error.strerror}); write PNG files instead"
            ) from error
