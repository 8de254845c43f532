"""TensorBoard's event files. No thread delays a write, so a checkpoint can rely on them."""

import os
import platform
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import cv2
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from flowtrain.atomic import naming_write_errors
from flowtrain.data.sample import Frame

_PREFIX = "events.out.tfevents."
_HEADER = struct.Struct("<QI")  # a record's length and its checksum; the content and its checksum follow


class EventFile:
    def __init__(self, folder: Path) -> None:
        # TensorBoard reads the files in the order of their names, whatever the last host's clock said.
        stamps = [path.name.removeprefix(_PREFIX).partition(".")[0] for path in folder.glob(f"{_PREFIX}*")]
        stamp = max([int(time.time()), *(int(one) + 1 for one in stamps if one.isdecimal())])
        self._path = folder / f"{_PREFIX}{stamp}.{platform.node()}.{os.getpid()}.0"
        with naming_write_errors(self._path):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("wb")
        self._write([Event(wall_time=time.time(), file_version="brain.Event:2")])

    def add_scalars(self, step: int, figures: dict[str, float]) -> None:
        self._add(step, [Summary.Value(tag=tag, simple_value=value) for tag, value in figures.items()])

    def add_picture(self, step: int, tag: str, picture: Frame) -> None:
        png = cv2.imencode(".png", picture[..., ::-1])[1].tobytes()
        height, width = picture.shape[:2]
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
        self._add(step, [Summary.Value(tag=tag, image=image)])

    def make_durable(self) -> None:
        with naming_write_errors(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # only what `_write` has already reported can be left to flush
            self._file.close()

    def _add(self, step: int, values: list[Any]) -> None:
        self._write([Event(wall_time=time.time(), step=step, summary=Summary(value=values))])

    def _write(self, events: list[Any]) -> None:
        with naming_write_errors(self._path):
            for event in events:
                RecordWriter(self._file).write(event.SerializeToString())
            self._file.flush()


def cut_events(folder: Path, is_kept: Callable[[int, str], bool]) -> None:
    """End each file before its first event, by step and tag, that is unwanted or half written."""
    for path in folder.glob(f"{_PREFIX}*"):
        with naming_write_errors(path), path.open("rb+") as file:
            length = 0
            for event, end in _events(file):
                if not all(is_kept(event.step, value.tag) for value in event.summary.value):
                    break
                length = end
            file.truncate(length)


def _events(file: BinaryIO) -> Iterator[tuple[Any, int]]:
    """Each whole event, and the offset of its end."""
    size = os.fstat(file.fileno()).st_size
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        length = _HEADER.unpack(header)[0]
        if not length or file.tell() + length + 4 > size:  # a power cut can leave zeros
            return
        try:
            event = Event.FromString(file.read(length))
        except Exception:  # protobuf's DecodeError
            return
        yield event, file.seek(4, os.SEEK_CUR)
