"""Find the clips below a path. Which frames follow each other is decided as in `predict`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flowtrain.data.io.bit_depth import StoredFrame, in_eight_bits
from flowtrain.data.io.folders import Folder, natural_order
from flowtrain.data.io.images import count_pages, read_page, read_stored
from flowtrain.data.io.reading import check_same_size, naming_read_errors
from flowtrain.data.io.seeking import SeekableVideo
from flowtrain.data.io.sequences import below, count_frames_of_stack, frames_of, is_image, paired_images
from flowtrain.data.io.series import RESULT_ENDINGS, FrameChoice
from flowtrain.data.layouts.user_names import NOT_FRAMES
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError

_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv")
_Reader = Callable[[Sequence[int]], list[StoredFrame]]


@dataclass(frozen=True)
class Clip:
    """Frames with no gap between them. Pair N leads from `numbers[N]` to `numbers[N + 1]`."""

    numbers: range
    name: Callable[[int], str]  # of the frame with a number
    read: _Reader  # the frames with some numbers

    def pair(self, place: int) -> list[Frame]:
        first, second = numbers = self.numbers[place : place + 2]
        frames = self.read(numbers)
        check_same_size(self.name(second), frames[1].shape, self.name(first), frames[0].shape)
        return in_eight_bits(frames)


def find_clips(root: Path, choice: FrameChoice, wanted: range) -> list[Clip]:
    """`wanted` has the places of the frames to use, within each video or series of images."""
    if not root.exists():
        raise FlowtrainError(f"{root}: no such file or folder")
    with naming_read_errors(root):
        found = _clips_below(root, choice, wanted, set()) if root.is_dir() else [_of_file(root, wanted)]
        if clips := [clip for clip in found if len(clip.numbers) > 1]:
            return clips
    raise FlowtrainError(f"{root}: holds no two frames that follow each other, as images or in a video")


def _clips_below(path: Path, choice: FrameChoice, wanted: range, seen: set[Path]) -> Iterator[Clip]:
    """A folder gives its frames. If it has more videos, it gives those, and what its folders hold."""
    if path.resolve() in seen:  # Links may form a loop.
        return
    seen.add(path.resolve())
    folder = Folder(path)
    images = frames_of(folder)
    stems = (stem for stem in folder.stems(_VIDEO_SUFFIXES) if not stem.endswith(RESULT_ENDINGS))
    files = [file for stem in stems for file in folder.files(stem, _VIDEO_SUFFIXES)]
    if images and _holds_a_clip(min(images)):
        files, images = files + images, []
    if len(images) > max(1, len(files)):
        yield from map(_of_images, paired_images(images, choice, wanted).segments)
        return
    for file in sorted(files, key=lambda file: natural_order(file.name)):
        yield _of_file(file, wanted)
    for name in sorted(folder.folders(), key=natural_order):
        if name.casefold().partition("_")[0] not in ("flow", "flows", "predicted", *NOT_FRAMES):
            yield from _clips_below(path / name, choice, wanted, seen)


def _holds_a_clip(image: Path) -> bool:
    return image.suffix.lower() in (".tif", ".tiff", ".gif") and count_pages(image) > 1


def _of_images(paths: list[Path]) -> Clip:
    def read(numbers: Sequence[int]) -> list[StoredFrame]:
        return [read_stored(paths[number]) for number in numbers]

    return Clip(range(len(paths)), lambda number: str(paths[number]), read)


def _of_file(path: Path, wanted: range) -> Clip:
    def read_pages(numbers: Sequence[int]) -> list[StoredFrame]:
        return [read_page(path, number) for number in numbers]

    read: _Reader = read_pages
    if is_image(path):
        count = count_frames_of_stack(path)
    else:
        video = _indexed(path, path.stat()[1:3], path.stat().st_size, path.stat().st_mtime_ns)
        count, read = video.count, video.read
    return Clip(below(count, wanted), lambda number: f"{path}, frame {number}", read)


@lru_cache(maxsize=4096)  # The training and the validation set would each read the whole file.
def _indexed(path: Path, *_identity: object) -> SeekableVideo:
    return SeekableVideo(path)
