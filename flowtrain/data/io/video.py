"""Decode a video's frames as a player shows them."""

import logging
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from flowtrain.data.io.bit_depth import StoredFrame
from flowtrain.data.io.orientation import Orientation
from flowtrain.data.io.reading import check_pixels, read_start
from flowtrain.errors import FlowtrainError

_SLACK_SECONDS = 0.2  # containers round their length, and count an audio codec's padding
log = logging.getLogger(__name__)


def describe(path: Path) -> tuple[int, float]:
    """The number of frames and their mean rate, by the header. Either may be an estimate, or 0."""
    read_start(path, 64)
    with _opened(path) as (container, stream):
        rate = float(stream.average_rate or stream.guessed_rate or 0)
        return stream.frames or round(rate * (container.duration or 0) / av.time_base), rate


def decode(path: Path) -> Generator[StoredFrame, None, None]:
    with _opened(path) as (container, stream):
        stream.thread_type = "AUTO"
        count, end_seconds, has_failed = 0, 0.0, False
        for packet in _packets(container):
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
                count += 1
                yield _as_shown(path, frame, stream.sample_aspect_ratio)
        if count > 1 and (has_failed or end_seconds < _promised_end_seconds(container, stream)):
            log.warning("%s: only its first %d frames could be decoded; it may be truncated", path, count)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    fault = FlowtrainError(f"{path}: truncated, or not a video that FFmpeg decodes")
    # As a file object, or FFmpeg would read a colon or a % in the name. A playlist may name only local files.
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


def _packets(container: Any) -> Iterator[Any]:
    """Of every stream, since the container's length is its longest stream's."""
    try:
        yield from container.demux()
    except av.FFmpegError:
        return  # the length shows what is lost


def _promised_end_seconds(container: Any, stream: Any) -> float:
    # Some containers count their length from zero, and others from their first frame.
    seconds = (container.duration or 0) / av.time_base + min(0, container.start_time or 0) / av.time_base
    if container.format.name == "avi":  # whose length FFmpeg shortens along with the file
        seconds = max(seconds, float(stream.frames * stream.time_base))
    return float(seconds - max(_SLACK_SECONDS, 2 / (stream.average_rate or 25)))


def _as_shown(path: Path, frame: Any, pixel_aspect: Any) -> StoredFrame:
    width = round(frame.width * (pixel_aspect or 1))
    check_pixels(path, width, frame.height)
    # Only 16-bit video can hold fewer bits than it says.
    kind = "rgb48le" if frame.format.components[0].bits == 16 else "rgb24"
    pixels = frame.reformat(width, format=kind, interpolation="BICUBIC").to_ndarray()
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return (Orientation() if matrix is None else Orientation.of_display_matrix(bytes(matrix))).turn(pixels)
