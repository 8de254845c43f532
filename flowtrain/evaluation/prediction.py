"""The work of `predict`. Flow is written as it is computed, so only a few frames are ever in memory.

The calling thread runs the network and colours the flow on its device. Meanwhile other threads decode the
next frames and write the last pairs' files.
"""

import logging
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.atomic import check_writable
from flowtrain.data.io.flow_files import FLOW_SUFFIXES, write_flow
from flowtrain.data.io.images import write_png
from flowtrain.data.io.sequences import ImageSequence, Video
from flowtrain.data.io.video import VideoWriter
from flowtrain.data.sample import Frame
from flowtrain.errors import DivergedError, FlowtrainError, require, require_choice
from flowtrain.evaluation.pictures import WHEELS, colour_scale, colours_of
from flowtrain.evaluation.write_queue import WriteQueue
from flowtrain.outputs import claim_file
from flowtrain.paths import user_path

log = logging.getLogger(__name__)


@dataclass
class OutputConfig:
    output: str = "predicted"  # a folder; for one pair, also a flow file
    format: str = "flo"
    pictures: str = "auto"  # a video for a video, and otherwise png
    wheel: str = "middlebury"
    max_flow: float | None = None  # the length that gets full colour; None adapts it to the flow
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_choice("format", self.format, [*(suffix[1:] for suffix in FLOW_SUFFIXES), "none"])
        require_choice("pictures", self.pictures, ("auto", "png", "video", "none"))
        require_choice("wheel", self.wheel, list(WHEELS))
        require(self.max_flow is None or self.max_flow > 0, "max_flow", "above 0", self.max_flow)
        if self.format == self.pictures == "none":
            raise FlowtrainError("format=none with pictures=none would write nothing")


class Prediction:
    """The constructor checks the output paths, so that a refusal comes before the first frame is read."""

    def __init__(self, sequence: ImageSequence | Video, config: OutputConfig) -> None:
        self._sequence, self._config = sequence, config
        output = user_path(config.output)
        self._only_file = output if output.suffix.lower() in FLOW_SUFFIXES and not output.is_dir() else None
        if self._only_file and (isinstance(sequence, Video) or sequence.pair_count != 1):
            raise FlowtrainError(f"output={output}: a file takes one pair; give a folder")
        self.folder = output.parent if self._only_file else output
        by_default = "video" if isinstance(sequence, Video) else "png"
        self._pictures = by_default if config.pictures == "auto" else config.pictures
        self.full_colour_pixels = config.max_flow or 0.0
        self._last_scale = self._lasting_scale = 0.0
        self._inputs = {path.resolve() for path in sequence.paths}
        known_pairs = sequence.pair_count if isinstance(sequence, ImageSequence) else 1
        uses = Counter(path for index in range(known_pairs) for path in self.paths(index) if path)
        for path, count in uses.items():
            self._check_free(path)
            if count > 1 and path.suffix == ".png":  # Frames named x and x_colour both give x_colour.png.
                raise FlowtrainError(f"{path}: would be both a flow and a picture; choose another format=")
        check_writable(next(filter(None, self.paths(0))))

    def paths(self, index: int) -> tuple[Path | None, Path | None]:
        """Return the paths of a pair's flow and of its picture, which are named after its first frame."""
        stem = self._only_file.stem if self._only_file else self._sequence.name(index)
        flow = None if self._config.format == "none" else self.folder / f"{stem}.{self._config.format}"
        pictures = {
            "png": self.folder / f"{stem}_colour.png",
            "video": self.folder / f"{self._sequence.paths[0].stem}_colour.mp4",
        }
        return self._only_file or flow, pictures.get(self._pictures)

    def run(self, predict: Callable[[Frame, Frame], Tensor], advance: Callable[[], object]) -> int:
        """Return the number of pairs, and call `advance` for each once it is written.

        `predict` gives (H, W, 2) float32 flow, on any device.
        """
        count, video = 0, None
        with ExitStack() as stack:
            if self._pictures == "video" and (path := self.paths(0)[1]):
                video = stack.enter_context(closing(VideoWriter(path, self._sequence.frames_per_second)))
            queue = stack.enter_context(closing(WriteQueue(advance)))
            for first, second in stack.enter_context(closing(self._sequence.pairs())):
                queue.add_pair(self._start_writing(count, predict(first, second), queue, video))
                count += 1
        if isinstance(self._sequence, Video) and (next_flow := self.paths(count)[0]) and next_flow.exists():
            log.warning("%s and the files after it are from an earlier, longer video", next_flow)
        return count

    def _start_writing(
        self, index: int, flow: Tensor, queue: WriteQueue, video: VideoWriter | None
    ) -> list[Future[None]]:
        if not flow.abs().amax().isfinite():  # a maximum keeps NaN, and is quicker than testing each value
            name = self._sequence.name(index)
            raise DivergedError(f"the model's flow for pair {name} is not finite; it has diverged")
        flow_path, picture_path = self.paths(index)
        # This is checked on this thread, so that no later pair is written after a refusal.
        for path in filter(None, [None if video else picture_path, flow_path]):
            self._check_free(path)
        writes = []
        if picture_path:
            picture = _on_host(self._draw(flow))
            writes.append(video.add(picture) if video else queue.start(write_png, picture_path, picture))
        if flow_path:
            writes.append(queue.start(write_flow, flow_path, _on_host(flow)))
        return writes

    def _draw(self, flow: Tensor) -> Tensor:
        if self._config.max_flow is None:
            # A scale for each pair would flicker, so a scale stays once two pairs in a row have reached
            # it. One pair alone, such as that at a cut, must not make all later pictures pale.
            before, self._last_scale = self._last_scale, colour_scale(flow)
            self._lasting_scale = max(self._lasting_scale, min(before, self._last_scale))
            self.full_colour_pixels = max(self._lasting_scale, self._last_scale)
        return colours_of(flow, self.full_colour_pixels, self._config.wheel)

    def _check_free(self, path: Path) -> None:
        claim_file(path, self._config.overwrite, self._inputs)


def _on_host(values: Tensor) -> NDArray[Any]:
    """Make a contiguous copy on the host. From a GPU, the copy is fastest into pinned memory."""
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=values.is_cuda).copy_(values).numpy()
