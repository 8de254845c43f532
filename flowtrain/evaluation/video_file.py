"""Write pictures as a video, on a thread of its own."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2

from flowtrain.data.footage import Video
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError


class VideoFile:
    """The file is made with its first picture. Closing it leaves it playable, also after Ctrl-C."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
        self._path, self._count = path, 0
        self._frames_per_second = round(frames_per_second, 2)  # the codec's clock is coarse
        # Only this thread touches the writer. That keeps the pictures in order, and Ctrl-C away from it.
        self._thread = ThreadPoolExecutor(1, "flowtrain-video")
        self._writer = cv2.VideoWriter()

    def add(self, picture: Frame) -> Future[None]:
        written = self._thread.submit(self._write, picture)
        self._count += 1
        if self._count == 1:
            written.result()  # a video that cannot be made is refused before any other file is written
        return written

    def close(self) -> None:
        released = self._thread.submit(self._writer.release)
        released.result()
        self._thread.shutdown()

    def check_whole(self) -> None:
        """OpenCV reports no failed write."""
        try:
            is_whole = Video(self._path).count == self._count
        except FlowtrainError:
            is_whole = False
        if not is_whole:
            raise FlowtrainError(f"{self._path}: was not written whole; is the disk full?")

    def _write(self, picture: Frame) -> None:
        below, right = picture.shape[0] % 2, picture.shape[1] % 2  # the codec needs even sides
        if not self._writer.isOpened():
            self._open(picture.shape[1] + right, picture.shape[0] + below)
        padded = cv2.copyMakeBorder(picture, 0, below, 0, right, cv2.BORDER_REPLICATE)
        self._writer.write(cv2.cvtColor(padded, cv2.COLOR_RGB2BGR))

    def _open(self, width: int, height: int) -> None:
        name, codec = str(self._path.absolute()), cv2.VideoWriter.fourcc(*"mp4v")
        if not self._writer.open(name, cv2.CAP_FFMPEG, codec, self._frames_per_second, (width, height)):
            raise FlowtrainError(f"{self._path}: OpenCV cannot write this video; try pictures=png")
