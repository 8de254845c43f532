"""What the networks share: they take frames of any size, and give flow in the frames' pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate

from flowtrain.errors import FlowtrainError
from flowtrain.models.inputs import Frames, as_rgb
from flowtrain.models.memory import require_memory
from flowtrain.ops import routes
from flowtrain.ops.precision import widened

Pyramid = dict[Any, Tensor]  # A frame's maps. The key is the level, or a name and the level.


@dataclass
class ModelConfig:
    """All that is needed to rebuild a network. Checkpoints store it."""

    name: str
    normalize_features: bool


class EncodedFrames(NamedTuple):
    """Takes the place of frames whose pyramid is already known, as it is along a video."""

    shape: torch.Size
    pyramid: Pyramid


class FlowNetwork(nn.Module, ABC):
    """A coarse-to-fine network. Its `forward` starts with `encode_pair` and ends with `output`.

    `forward(first, second)` takes two (B, 3, H, W) RGB batches in [0, 1]. In training mode it returns a flow
    for each entry of `levels`, and in evaluation mode one (B, 2, H, W) flow. Flow is in the frames' pixels.
    """

    inference_bytes_per_pixel = 0  # This is roughly the peak memory, as measured on large frames.
    recomputes_activations = False  # This turns on the methods' @recomputable marks.

    def __init__(self, config: ModelConfig, backend: str) -> None:
        super().__init__()
        self.config = config
        self.backend = backend

    @abstractmethod
    def levels(self, height: int, width: int) -> list[int]:
        """The pyramid level of each flow for such frames, coarse to fine. Level L is 2**L times smaller."""

    @abstractmethod
    def encode(self, frames: Tensor, coarsest_level: int) -> Pyramid:
        """The pyramid of frames whose size the coarsest level divides. Each frame is encoded on its own."""

    def encode_pair(
        self, first: Tensor | EncodedFrames, second: Tensor | EncodedFrames
    ) -> tuple[Pyramid, Pyramid]:
        if isinstance(first, EncodedFrames) and isinstance(second, EncodedFrames):
            return first.pyramid, second.pyramid
        assert isinstance(first, Tensor) and isinstance(second, Tensor), "expected two tensors"
        if first.dim() != 4 or first.shape[1] != 3 or first.shape != second.shape:
            raise ValueError(
                f"expected two (B, 3, H, W) batches, got {tuple(first.shape)} and {tuple(second.shape)}"
            )
        if not routes.encodes_frames_together(self):
            return self.resize_and_encode(first), self.resize_and_encode(second)
        both = self.resize_and_encode(torch.cat([first, second]))
        halves = {key: maps.chunk(2) for key, maps in both.items()}
        return {key: halves[key][0] for key in both}, {key: halves[key][1] for key in both}

    def resize_and_encode(self, frames: Tensor) -> Pyramid:
        """Frames are resized rather than padded, because the released PWC-Net is run that way."""
        height, width = frames.shape[2:]
        frames = resize(widened(frames), self.working_size(height, width))
        return self.encode(frames, self.levels(height, width)[0])

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """The frames' size, rounded up to a multiple of the coarsest level's stride."""
        stride = 2 ** self.levels(height, width)[0]
        return height + -height % stride, width + -width % stride

    def output(self, flows: list[Tensor], height: int, width: int) -> Tensor | list[Tensor]:
        """Turns each level's flow, in pixels of the working size, into what `forward` returns."""
        size = self.working_size(height, width)
        if self.training:
            flows = [flow.contiguous() for flow in flows]
        else:
            flows = [resize(flows[-1].contiguous(), (height, width))]
        if size != (height, width):
            x_scale, y_scale = width / size[1], height / size[0]
            flows = [torch.stack([flow[:, 0] * x_scale, flow[:, 1] * y_scale], 1) for flow in flows]
        return flows if self.training else flows[0]

    @torch.no_grad()
    def predict(self, first: Any, second: Any) -> Any:
        """The float32 flow, in pixels, between two frames of any size, or between two batches of them.

        A frame is RGB or grey, and uint8 or floats from 0 to 1. The flow has the form of `first`: an
        (H, W, 3) array gives an (H, W, 2) array, and a (B, 3, H, W) tensor gives a (B, 2, H, W) tensor.
        """
        ours, theirs = Frames.of("the first frame", first), Frames.of("the second frame", second)
        if ours.describe() != theirs.describe():
            raise FlowtrainError(f"predict: got {ours.describe()}, and then {theirs.describe()}")
        check_memory(self, *ours.pixels.shape[2:])
        device, dtype = device_of(self), next(self.parameters()).dtype
        # A CPU is no faster with several pairs at once, and would need more memory.
        at_once = 1 if device.type == "cpu" else len(ours.pixels)
        parts = zip(ours.pixels.split(at_once), theirs.pixels.split(at_once), strict=True)
        with evaluating(self):
            flows = [self(*(as_rgb(pixels, device, dtype) for pixels in part)) for part in parts]
        return ours.alike(torch.cat(flows))


def check_memory(network: nn.Module, height: int, width: int) -> None:
    if isinstance(network, FlowNetwork):
        require_memory(height, width, network.inference_bytes_per_pixel, device_of(network))


def device_of(network: nn.Module) -> torch.device:
    tensors = chain(network.parameters(), network.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def as_batch(frame: NDArray[np.uint8], network: nn.Module) -> Tensor:
    """A uint8 (H, W, 3) frame as (1, 3, H, W) in [0, 1], on the network's device."""
    dtype = next(network.parameters()).dtype if isinstance(network, FlowNetwork) else torch.float32
    return as_rgb(Frames.of("a frame", frame).pixels, device_of(network), dtype)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Afterwards each layer has its own mode again, so that a frozen BatchNorm stays frozen."""
    modes = [(layer, layer.training) for layer in network.modules()]
    try:
        network.eval()
        yield
    finally:
        network.train(modes[0][1])
        for layer, was_training in modes:
            if layer.training != was_training:
                layer.training = was_training


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    return images if images.shape[2:] == size else interpolate(images, size, mode="bilinear")
