"""Write pictures as a video, on a thread of its own."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from flowtrain.atomic import naming_write_errors
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError


class VideoFile:
    """The file is made with its first picture. Closing it leaves it playable, also after Ctrl-C."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
        self._path, self._count = path, 0
        self._rate = Fraction(frames_per_second).limit_denominator(int(60000 / max(frames_per_second, 1)))
        # Only this thread touches the encoder. That keeps the pictures in order, and Ctrl-C away from it.
        self._thread = ThreadPoolExecutor(1, "flowtrain-video")
        self._open_parts = ExitStack()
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
        self._path.unlink(missing_ok=True)  # or a link would pass the video on to another file
        file = self._open_parts.enter_context(self._path.open("wb"))
        container = self._open_parts.enter_context(av.open(file, "w", "mp4"))
        self._stream = container.add_stream("mpeg4", self._rate, {"qmin": "2", "qmax": "3"})
        self._stream.width, self._stream.height = width, height
        try:
            self._stream.codec_context.open()
        except av.FFmpegError:
            self._path.unlink()
            raise

    def _finish(self) -> None:
        with self._naming_errors(), self._open_parts:
            if self._stream is not None and self._stream.codec_context.is_open:
                self._stream.container.mux(self._stream.encode(None))

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            with naming_write_errors(self._path):
                yield
        except av.FFmpegError as error:
            raise FlowtrainError(
                f"{self._path}: cannot be encoded ({error.strerror}); try pictures=png"
            ) from error
