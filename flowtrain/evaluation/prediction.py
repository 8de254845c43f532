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
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.atomic import check_writable
from flowtrain.data.io.flow_files import FLOW_SUFFIXES, write_flow
from flowtrain.data.io.images import write_png
from flowtrain.data.io.sequences import ImageSequence, Video
from flowtrain.data.io.series import RESULT_ENDINGS
from flowtrain.data.io.video import VideoWriter
from flowtrain.data.sample import Frame
from flowtrain.errors import DivergedError, FlowtrainError, require_choice
from flowtrain.evaluation.pictures import ColourConfig, SteadyScale, colours_of
from flowtrain.evaluation.write_queue import WriteQueue
from flowtrain.ops.occlusion import occluded
from flowtrain.outputs import claim_file
from flowtrain.paths import user_path

log = logging.getLogger(__name__)


@dataclass
class OutputConfig(ColourConfig):
    output: str = "predicted"  # a folder; for one pair, also a flow file
    format: str = "flo"
    backward: bool = False
    occlusion: bool = False
    pictures: str = "auto"  # a video for a video, and otherwise png
    with_frame: bool = False  # to the left of its flow, in each picture
    overwrite: bool = False

    def __post_init__(self) -> None:
        ColourConfig.__post_init__(self)
        require_choice("format", self.format, [*(suffix[1:] for suffix in FLOW_SUFFIXES), "none"])
        require_choice("pictures", self.pictures, ("auto", "png", "video", "none"))
        if self.format == self.pictures == "none" and not self.occlusion:
            raise FlowtrainError("format=none with pictures=none would write nothing")
        if self.with_frame and self.pictures == "none":
            raise FlowtrainError("with_frame=true changes the pictures, and pictures=none writes none")


class _Output(NamedTuple):
    """One of a pair's files. A video is among those of every pair."""

    path: Path
    kind: str  # flow, png, video or occlusion
    direction: int = 0  # 1 is backward


class Prediction:
    """The constructor checks the output paths, so that a refusal comes before the first frame is read."""

    def __init__(self, sequence: ImageSequence | Video, config: OutputConfig) -> None:
        self._sequence, self._config = sequence, config
        output = user_path(config.output)
        self._only_file = output if output.suffix.lower() in FLOW_SUFFIXES and not output.is_dir() else None
        if self._only_file and (isinstance(sequence, Video) or sequence.pair_count != 1):
            raise FlowtrainError(f"output={output}: a file takes one pair; give a folder")
        self._folder = output.parent if self._only_file else output
        by_default = "video" if isinstance(sequence, Video) else "png"
        self._pictures = by_default if config.pictures == "auto" else config.pictures
        self.scale = SteadyScale(config.max_flow)
        self._has_replaced = False
        self._inputs = {path.resolve() for path in sequence.paths}
        known_pairs = sequence.pair_count if isinstance(sequence, ImageSequence) else 1
        uses = Counter(path for index in range(known_pairs) for path in self.paths(index))
        for path, count in uses.items():
            self._check_free(path)
            if count > 1 and path.suffix != ".mp4":  # Frames named x and x_colour both give x_colour.png.
                raise FlowtrainError(f"{path}: would be both of two pairs' results; rename their frames")
        check_writable(self.paths(0)[0])

    def paths(self, index: int) -> list[Path]:
        return [output.path for output in self._outputs(index)]

    def run(self, predict: Callable[[Frame, Frame], Tensor], advance: Callable[[], object]) -> int:
        """Return the number of pairs, and call `advance` for each once it is written.

        `predict` gives (H, W, 2) float32 flow, on any device.
        """
        count, rate = 0, self._sequence.frames_per_second
        with ExitStack() as stack:
            paths = [output.path for output in self._outputs(0) if output.kind == "video"]
            videos = [stack.enter_context(closing(VideoWriter(path, rate))) for path in paths]
            queue = stack.enter_context(closing(WriteQueue(advance)))
            for frames in stack.enter_context(closing(self._sequence.pairs())):
                flows = [predict(*frames)]
                if self._config.backward or self._config.occlusion:
                    flows.append(predict(*frames[::-1]))
                queue.add_pair(self._start_writing(count, frames, flows, queue, videos))
                count += 1
        if self._has_replaced and not self._only_file:
            self._warn_of_leftovers(count)
        return count

    def _outputs(self, index: int) -> list[_Output]:
        """All are named after the pair's first frame, the backward ones too."""
        config, folder, found = self._config, self._folder, []
        stem = self._only_file.stem if self._only_file else self._sequence.name(index)
        suffix = self._only_file.suffix if self._only_file else f".{config.format}"
        for direction, ending in enumerate(["", "_backward"] if config.backward else [""]):
            if suffix != ".none":
                found.append(_Output(folder / f"{stem}{ending}{suffix}", "flow", direction))
            if self._pictures == "png":
                found.append(_Output(folder / f"{stem}{ending}_colour.png", "png", direction))
            elif self._pictures == "video":
                name = f"{self._sequence.paths[0].stem}{ending}_colour.mp4"
                found.append(_Output(folder / name, "video", direction))
        if config.occlusion:
            found.append(_Output(folder / f"{stem}_occlusion.png", "occlusion"))
        return found

    def _start_writing(
        self,
        index: int,
        frames: tuple[Frame, Frame],
        flows: list[Tensor],
        queue: WriteQueue,
        videos: list[VideoWriter],
    ) -> list[Future[None]]:
        # A maximum keeps NaN, and is quicker than testing each value.
        if not all(flow.abs().amax().isfinite() for flow in flows):
            name = self._sequence.name(index)
            raise DivergedError(f"the model's flow for pair {name} is not finite; it has diverged")
        # Videos come first, so that one which cannot be encoded costs no other file.
        outputs = sorted(self._outputs(index), key=lambda output: output.kind != "video")
        for output in outputs[len(videos) :]:  # on this thread, so that a refusal stops all later pairs
            self._check_free(output.path)
        if self._pictures != "none":
            self.scale.follow(flows[0])
        writes = []
        for path, kind, direction in outputs:
            if kind == "flow":
                writes.append(queue.start(write_flow, path, _on_host(flows[direction])))
            elif kind == "occlusion":
                mask = occluded(*(flow.permute(2, 0, 1)[None] for flow in flows))[0, 0]
                writes.append(queue.start(write_png, path, _on_host(mask.byte() * 255)))
            else:
                picture = self._draw(frames[direction], flows[direction])
                writes.append(
                    videos[direction].add(picture) if videos else queue.start(write_png, path, picture)
                )
        return writes

    def _draw(self, frame: Frame, flow: Tensor) -> Frame:
        colours = _on_host(colours_of(flow, self.scale.pixels, self._config.wheel))
        return np.hstack([frame, colours]) if self._config.with_frame else colours

    def _check_free(self, path: Path) -> None:
        claim_file(path, self._config.overwrite, self._inputs)
        self._has_replaced |= path.exists()

    def _warn_of_leftovers(self, count: int) -> None:
        """An earlier run may have had more pairs or more kinds of file, which now pass for this run's."""
        ours = {path for index in range(count) for path in self.paths(index)}
        suffixes = {*FLOW_SUFFIXES} - {".png"} | {f".{self._config.format}"}
        others = (
            path for path in self._folder.iterdir() if path not in ours and path.resolve() not in self._inputs
        )
        if left := [path for path in others if path.suffix in suffixes or path.stem.endswith(RESULT_ENDINGS)]:
            log.warning(
                "%d result(s) of an earlier run are left beside the new ones, such as %s",
                len(left),
                min(left),
            )


def _on_host(values: Tensor) -> NDArray[Any]:
    """Make a contiguous copy on the host. From a GPU, the copy is fastest into pinned memory."""
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=values.is_cuda).copy_(values).numpy()
