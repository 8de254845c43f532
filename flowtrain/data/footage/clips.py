"""Find the clips below a path. Which frames follow each other is decided as in `predict`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from flowtrain.data.io.bit_depth import StoredFrame, in_eight_bits
from flowtrain.data.io.folders import Folder, natural_order
from flowtrain.data.io.images import count_pages, read_page, read_stored
from flowtrain.data.io.reading import check_same_size, naming_read_errors
from flowtrain.data.io.seeking import SeekableVideo
from flowtrain.data.io.sequences import below, count_frames_of_stack, frames_of, is_image, paired_images
from flowtrain.data.io.series import RESULT_ENDINGS, FrameChoice
from flowtrain.data.layouts.user_names import FLOW_WORDS, NOT_FRAMES, words
from flowtrain.data.sample import Frame, spread_over
from flowtrain.errors import FlowtrainError

_VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mxf", ".y4m", ".h264", ".h265"),
)
# A folder is left out only if its name has no other word, since flow_chamber holds footage.
_NOT_FOOTAGE = (FLOW_WORDS | NOT_FRAMES | {"masks", "labels", "noc", "obj", "map", "viz", "predicted"}) - {
    "valid"
}
_FEWEST_FRAMES = 10  # Fewer images beside a video are taken for photographs or thumbnails.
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


def find_clips(root: Path, choice: FrameChoice, wanted: range) -> tuple[list[Clip], list[str]]:
    """Also returns what was left out, and why. `wanted` has the places of the frames to use in each clip."""
    if not root.exists():
        raise FlowtrainError(f"{root}: no such file or folder")
    search = _Search(choice, wanted)
    with naming_read_errors(root):
        found = search.below(root) if root.is_dir() else [_of_file(root, wanted)]
        if clips := [clip for clip in found if len(clip.numbers) > 1]:
            return clips, search.left_out
    cause = "holds no two frames that follow each other, as images or in a video"
    raise FlowtrainError("\n".join(search.left_out[:3]) or f"{root}: {cause}")


@dataclass
class _Search:
    choice: FrameChoice
    wanted: range
    left_out: list[str] = field(default_factory=list)
    _seen: set[Path] = field(default_factory=set)  # Links may form a loop, or give a clip twice.

    def below(self, path: Path) -> Iterator[Clip]:
        """A folder of frames gives those. Any other gives its videos, and what its folders hold."""
        if not self._is_new(path):
            return
        folder = Folder(path)
        images, files = _images_and_clip_files(folder)
        is_numbered = sum(any(map(str.isdecimal, image.stem)) for image in images) > 1
        are_strays = bool(files or (folder.folders() and not is_numbered)) and len(images) < _FEWEST_FRAMES
        if len(images) > 1 and not are_strays:
            with self._leaving_out(path):
                yield from map(_of_images, paired_images(images, self.choice, self.wanted).segments)
            return
        for file in filter(self._is_new, sorted(files, key=lambda file: natural_order(file.name))):
            with self._leaving_out(file):
                yield _of_file(file, self.wanted)
        for name in sorted(folder.folders(), key=natural_order):
            if (parts := {word for word in words(name) if isinstance(word, str)}) and parts <= _NOT_FOOTAGE:
                self.left_out.append(f"{path / name}: is named for flow or masks")
            else:
                yield from self.below(path / name)

    def _is_new(self, path: Path) -> bool:
        is_new = path.resolve() not in self._seen
        self._seen.add(path.resolve())
        return is_new

    @contextmanager
    def _leaving_out(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FlowtrainError as error:
            self.left_out.append(str(error) if str(path) in str(error) else f"{path}: {error}")


def _images_and_clip_files(folder: Folder) -> tuple[list[Path], list[Path]]:
    stems = (stem for stem in folder.stems(_VIDEO_SUFFIXES) if not stem.endswith(RESULT_ENDINGS))
    videos = [file for stem in stems for file in folder.files(stem, _VIDEO_SUFFIXES)]
    images = sorted(frames_of(folder))
    if not any(_holds_a_clip(images[index]) for index in spread_over(len(images), _FEWEST_FRAMES)):
        return images, videos  # without opening each of thousands of frames
    return [], [*videos, *filter(_holds_a_clip, images)]


def _holds_a_clip(image: Path) -> bool:
    with suppress(FlowtrainError):  # A damaged frame is named when it is read.
        return image.suffix.lower() in (".tif", ".tiff", ".gif") and count_pages(image) > 1
    return False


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
        status = path.stat()
        video = _indexed(path, status.st_ino, status.st_dev, status.st_size, status.st_mtime_ns)
        count, read = video.count, video.read
    return Clip(below(count, wanted), lambda number: f"{path}, frame {number}", read)


@lru_cache(maxsize=4096)  # The training and the validation set would each read the whole file.
def _indexed(path: Path, *_identity: object) -> SeekableVideo:
    return SeekableVideo(path)
