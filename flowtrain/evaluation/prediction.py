"""Flow for the user's own footage, written as it is computed: two frames are all that is kept."""

import itertools
import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import cv2

from flowtrain.atomic import check_writable, write_bytes
from flowtrain.data.flow_files import FLOW_SUFFIXES, write_flow
from flowtrain.data.footage import Images, Video
from flowtrain.data.sample import Flow, Frame
from flowtrain.errors import FlowtrainError, require, require_choice
from flowtrain.evaluation.estimates import Predictor, finite_flow
from flowtrain.evaluation.pictures import WHEELS, colour_scale, flow_to_colour, png_of
from flowtrain.paths import user_path

log = logging.getLogger(__name__)


@dataclass
class OutputConfig:
    output: str = "predicted"  # a folder; for one pair, also a flow file
    format: str = "flo"
    pictures: str = "auto"  # a video for a video, and otherwise png
    wheel: str = "middlebury"
    max_flow: float | None = None  # the length that gets full colour; None follows the footage
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_choice("format", self.format, [*(suffix[1:] for suffix in FLOW_SUFFIXES), "none"])
        require_choice("pictures", self.pictures, ("auto", "png", "video", "none"))
        require_choice("wheel", self.wheel, list(WHEELS))
        require(self.max_flow is None or self.max_flow > 0, "max_flow", "above 0", self.max_flow)
        if self.format == self.pictures == "none":
            raise FlowtrainError("format=none with pictures=none would write nothing")


class Prediction:
    """Whatever can be refused is refused when this is made, before the first frame."""

    def __init__(self, footage: Images | Video, config: OutputConfig) -> None:
        self._footage, self._config = footage, config
        output = user_path(config.output)
        self._only_file = output if output.suffix.lower() in FLOW_SUFFIXES and not output.is_dir() else None
        if self._only_file and (isinstance(footage, Video) or footage.count != 2):
            raise FlowtrainError(f"output={output}: a file takes one pair; give a folder")
        self.folder = output.parent if self._only_file else output
        by_default = "video" if isinstance(footage, Video) else "png"
        self._pictures = by_default if config.pictures == "auto" else config.pictures
        self.full_colour_pixels = config.max_flow or 0.0
        self._last_scale = self._lasting_scale = 0.0
        self._inputs = {path.resolve() for path in footage.paths}
        known_pairs = footage.count - 1 if isinstance(footage, Images) else 1
        for path in {path for index in range(known_pairs) for path in self.paths(index) if path}:
            self._check_free(path)
        check_writable(next(filter(None, self.paths(0))))

    def paths(self, index: int) -> tuple[Path | None, Path | None]:
        """Of a pair's flow and its picture, which are named after its first frame."""
        stem = self._only_file.stem if self._only_file else self._footage.name(index)
        flow = None if self._config.format == "none" else self.folder / f"{stem}.{self._config.format}"
        pictures = {
            "png": self.folder / f"{stem}_colour.png",
            "video": self.folder / f"{self._footage.paths[0].stem}_colour.mp4",
        }
        return self._only_file or flow, pictures.get(self._pictures)

    def run(self, predict: Predictor, advance: Callable[[], object]) -> int:
        """Returns the number of pairs. `advance` is called after each."""
        count, video = 0, None
        with ExitStack() as stack:
            for first, second in itertools.pairwise(stack.enter_context(closing(self._footage.frames()))):
                flow = finite_flow(predict, first, second, self._footage.name(count))
                flow_path, picture_path = self.paths(count)
                if picture_path and self._pictures == "png":
                    self._check_free(picture_path)
                    write_bytes(picture_path, png_of(self._draw(flow)))
                elif picture_path:
                    rate = round(self._footage.frames_per_second, 2)  # the codec's clock is coarse
                    video = video or stack.enter_context(closing(_VideoFile(picture_path, first.shape, rate)))
                    video.add(self._draw(flow))
                if flow_path:
                    self._check_free(flow_path)
                    write_flow(flow_path, flow)
                count += 1
                advance()
        if video:
            video.check_whole()
        if isinstance(self._footage, Video) and (next_flow := self.paths(count)[0]) and next_flow.exists():
            log.warning("%s and the files after it are from an earlier, longer video", next_flow)
        return count

    def _draw(self, flow: Flow) -> Frame:
        if self._config.max_flow is None:
            # A scale for each pair would flicker, but a lone one, such as a cut's, must not pale the rest.
            before, self._last_scale = self._last_scale, colour_scale(flow)
            self._lasting_scale = max(self._lasting_scale, min(before, self._last_scale))
            self.full_colour_pixels = max(self._lasting_scale, self._last_scale)
        return flow_to_colour(flow, self.full_colour_pixels, self._config.wheel)

    def _check_free(self, path: Path) -> None:
        if path.resolve() in self._inputs:
            raise FlowtrainError(f"{path}: is an input, and is never replaced; choose another output=")
        if path.exists() and not self._config.overwrite:
            raise FlowtrainError(f"{path}: exists; choose another output=, or set overwrite=true")


class _VideoFile:
    """Closing it leaves a playable file, also after Ctrl-C."""

    def __init__(self, path: Path, shape: tuple[int, ...], frames_per_second: float) -> None:
        self._path, self._count = path, 0
        self._size = shape[1] + shape[1] % 2, shape[0] + shape[0] % 2  # the codec needs even sides
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        self._writer = cv2.VideoWriter(
            str(path.absolute()), cv2.CAP_FFMPEG, codec, frames_per_second, self._size
        )
        if not self._writer.isOpened():
            raise FlowtrainError(f"{path}: OpenCV cannot write this video; try pictures=png")

    def add(self, picture: Frame) -> None:
        below, right = self._size[1] - picture.shape[0], self._size[0] - picture.shape[1]
        padded = cv2.copyMakeBorder(picture, 0, below, 0, right, cv2.BORDER_REPLICATE)
        self._writer.write(cv2.cvtColor(padded, cv2.COLOR_RGB2BGR))
        self._count += 1

    def close(self) -> None:
        self._writer.release()

    def check_whole(self) -> None:
        """OpenCV reports no failed write."""
        try:
            is_whole = Video(self._path).count == self._count
        except FlowtrainError:
            is_whole = False
        if not is_whole:
            raise FlowtrainError(f"{self._path}: was not written whole; is the disk full?")
