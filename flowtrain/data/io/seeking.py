"""Read any frames of a video without decoding all that come before them, as training in random order must."""

import bisect
import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import VideoReformatter

from flowtrain.data.io.bit_depth import StoredFrame
from flowtrain.data.io.reading import naming_read_errors, read_bytes
from flowtrain.data.io.video import as_shown, opened, readable_packets
from flowtrain.errors import FlowtrainError


@dataclass
class _KeyFrame:
    """A frame at which decoding can start."""

    number: int  # among the frames as they are shown
    byte: int  # where its packet lies in the file, or else the last packet that says so
    size: int  # of its packet
    pts: int | None  # when it is shown


class SeekableVideo:
    """It reads the file once, without decoding, to list the key frames. It keeps no file open."""

    def __init__(self, path: Path) -> None:
        self.path, self.count, self._keys = path, 0, list[_KeyFrame]()
        read_bytes(path, 64)  # An empty file or a Git LFS pointer gets an error of its own.
        with opened(path) as (container, stream):
            byte = 0
            for packet in _packets_of(stream, container):
                byte = max(byte, packet.pos or 0)
                if packet.is_keyframe:
                    self._keys.append(_KeyFrame(self.count, byte, packet.size, packet.pts))
                # A trimmed video can start before its first key frame, or hold frames that are not shown.
                if self._keys and not packet.is_discard:
                    self.count += 1
                    self._keys[-1].number += _is_shown_before(packet, self._keys[-1])

    def read(self, numbers: Sequence[int]) -> list[StoredFrame]:
        """The frames of these ascending numbers, which count from 0."""
        place = bisect.bisect_right(self._keys, numbers[0], key=lambda key: key.number) - 1
        before, key = (self._keys[max(one, 0)] for one in (place - 2, place))
        # Not every container can seek, and some land too late. Then the packets are passed from the start.
        for time in (key.pts, before.pts, None):
            with suppress(av.FFmpegError), naming_read_errors(self.path):
                if frames := self._read_from(key, time, numbers):
                    return frames
        raise FlowtrainError(f"{self.path}, frame {numbers[-1]}: cannot be decoded; is the file damaged?")

    def _read_from(
        self, key: _KeyFrame, time: int | None, numbers: Sequence[int]
    ) -> list[StoredFrame] | None:
        with opened(self.path) as (container, stream):
            stream.thread_type = "AUTO"
            if time is not None:
                container.seek(time, stream=stream)
            with closing(_decode_from(key, stream, container)) as decoded:
                numbered = zip(range(min(key.number, numbers[0]), numbers[-1] + 1), decoded, strict=False)
                frames = [one for number, one in numbered if number in numbers]
            if len(frames) < len(numbers):
                return None
            converter = VideoReformatter()
            return [as_shown(self.path, frame, stream.sample_aspect_ratio, converter) for frame in frames]


def _packets_of(stream: Any, container: Any) -> Iterator[Any]:
    return (one for one in readable_packets(container) if one.stream is stream and one.size)


def _decode_from(key: _KeyFrame, stream: Any, container: Any) -> Generator[Any, None, None]:
    """Yield nothing if the container is already past the key frame."""
    packets = _packets_of(stream, container)
    for packet in itertools.takewhile(lambda one: (one.pos or 0) <= key.byte, packets):
        if packet.is_keyframe and packet.pos in (key.byte, None) and packet.size == key.size:
            frames = (
                one for rest in itertools.chain([packet], packets, [None]) for one in stream.decode(rest)
            )
            # By this packet's own time, which some containers only guess after a seek.
            yield from itertools.dropwhile(partial(_is_shown_before, key=packet), frames)
            return


def _is_shown_before(packet_or_frame: Any, key: Any) -> bool:
    """A frame may be stored after a key frame and shown before it. It then needs the key frame before too."""
    return packet_or_frame.pts is not None and key.pts is not None and packet_or_frame.pts < key.pts
