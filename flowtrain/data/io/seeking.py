"""Read any frames of a video without decoding all that come before them, as training in random order must."""

import bisect
import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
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
                is_before_all = len(self._keys) == 1 and _is_shown_before(packet, self._keys[0])
                if self._keys and not (packet.is_discard or is_before_all):
                    self.count += 1
                    self._keys[-1].number += _is_shown_before(packet, self._keys[-1])

    def read(self, numbers: Sequence[int]) -> list[StoredFrame]:
        """The frames of these ascending numbers, which count from 0."""
        place = max(bisect.bisect_right(self._keys, numbers[0], key=lambda key: key.number) - 1, 0)
        # A stream that is refreshed strip by strip gives its first whole frame well after a key frame.
        for key in reversed(self._keys[max(place - 2, 0) : place + 1]):
            # Not every container can seek, and some land too late. The last try passes all packets before.
            for time in (key.pts, self._keys[max(place - 4, 0)].pts, None):
                with suppress(av.FFmpegError), naming_read_errors(self.path):
                    frames = self._read_from(key, time, numbers)
                    if frames and len(frames) == len(numbers):
                        return frames
                    if frames is not None:
                        break
        raise FlowtrainError(f"{self.path}, frame {numbers[-1]}: cannot be decoded; is the file damaged?")

    def _read_from(
        self, key: _KeyFrame, time: int | None, numbers: Sequence[int]
    ) -> list[StoredFrame] | None:
        """Those of the frames that decoding from `key` gives, or None if it gives no frame at all."""
        with opened(self.path) as (container, stream):
            stream.thread_type = "AUTO"
            if time is not None:
                container.seek(time, stream=stream)
            frames, number, converter = [], None, VideoReformatter()
            with closing(_decode_from(key, stream, container)) as decoded:
                for number, frame in decoded:
                    if number in numbers:
                        frames.append(as_shown(self.path, frame, stream.sample_aspect_ratio, converter))
                    if number >= numbers[-1]:
                        break
            return None if number is None else frames


def _packets_of(stream: Any, container: Any) -> Iterator[Any]:
    return (one for one in readable_packets(container) if one.stream is stream and one.size)


def _decode_from(key: _KeyFrame, stream: Any, container: Any) -> Generator[tuple[int, Any], None, None]:
    """Yield each frame with its number, or nothing if the container is already past the key frame."""
    packets, fed = _packets_of(stream, container), list[Any]()
    before = itertools.takewhile(lambda one: (one.pos or 0) <= key.byte, packets)
    keys = (one for one in before if one.is_keyframe and one.pos in (key.byte, None) and one.size == key.size)
    if (start := next(keys, None)) is None:
        return
    number = None
    for packet in itertools.chain([start], packets, [None]):
        if number is None and packet and not packet.is_discard and not _is_shown_before(packet, start):
            fed.append(packet)
        for frame in stream.decode(packet):
            # By the packet's own time, which some containers only guess after a seek.
            if number is None and not _is_shown_before(frame, start):
                number = key.number + sum(_is_shown_before(withheld, frame) for withheld in fed)
            if number is not None:
                yield number, frame
                number += 1


def _is_shown_before(one: Any, other: Any) -> bool:
    """Of packets or frames, since they are not stored in the order in which they are shown."""
    return one.pts is not None and other.pts is not None and one.pts < other.pts
