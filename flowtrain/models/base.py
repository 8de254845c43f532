"""What the networks share: frames of any size in, flow in the frames' pixels out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.utils.checkpoint import checkpoint

from flowtrain.errors import FlowtrainError
from flowtrain.models.edits import has_hooks
from flowtrain.models.room import require_room
from flowtrain.ops.convolution import allowing_winograd

Result = TypeVar("Result")


@dataclass
class ModelConfig:
    """All that is needed to rebuild a network. Checkpoints store it."""

    name: str
    normalize_features: bool


class FlowNetwork(nn.Module, ABC):
    inference_bytes_per_pixel = 0  # roughly the peak, as measured on large frames

    def __init__(self, config: ModelConfig, backend: str) -> None:
        super().__init__()
        self.config = config
        self.backend = backend

    @abstractmethod
    def levels(self, height: int, width: int) -> list[int]:
        """The pyramid level of each flow for such frames, coarse to fine. Level L is 2**L times smaller."""

    @abstractmethod
    def estimate(self, first: Tensor, second: Tensor, levels: list[int]) -> list[Tensor]:
        """A flow for each level, in full-size pixels, for frames that the coarsest level divides."""

    def forward(self, first: Tensor, second: Tensor) -> Tensor | list[Tensor]:
        """Flow from `first` to `second`, both (B, 3, H, W) RGB in [0, 1], in their pixels.

        In training mode, a list of each level's flow, coarse to fine; otherwise one (B, 2, H, W).
        """
        if first.dim() != 4 or first.shape[1] != 3 or first.shape != second.shape:
            raise ValueError(
                f"expected two (B, 3, H, W) batches, got {tuple(first.shape)} and {tuple(second.shape)}"
            )
        height, width = first.shape[2:]
        # Resized rather than padded, as the released network is run.
        size = self.working_size(height, width)
        flows = self.estimate(resize(first, size), resize(second, size), self.levels(height, width))
        return self.for_frames(flows, height, width)

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        step = 2 ** self.levels(height, width)[0]
        return -(-height // step) * step, -(-width // step) * step

    def for_frames(self, flows: list[Tensor], height: int, width: int) -> Tensor | list[Tensor]:
        """What `forward` returns, from the flows at the working size."""
        size = self.working_size(height, width)
        if not self.training:
            flows = [resize(flows[-1], (height, width))]
        if size != (height, width):
            flows = [
                torch.stack([f[:, 0] * (width / size[1]), f[:, 1] * (height / size[0])], 1) for f in flows
            ]
        return flows if self.training else flows[0]

    @torch.no_grad()
    def predict(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Flow, (H, W, 2) float32 pixels, between two uint8 RGB (H, W, 3) frames of any size."""
        check_frames(first, second, self)
        with evaluating(self):
            return as_array(self(as_batch(first, self), as_batch(second, self)))


class PyramidNetwork(FlowNetwork):
    """Encodes each frame with no regard to the other, so a video's frames need encoding only once."""

    recomputes_activations = False  # backward then runs each level again, and only their inputs are kept

    @abstractmethod
    def encode(self, frames: Tensor, levels: list[int]) -> list[Tensor]:
        """Features, coarse to fine."""

    @abstractmethod
    def decode(self, firsts: list[Tensor], seconds: list[Tensor], levels: list[int]) -> list[Tensor]:
        """`estimate`, from the features of the first and of the second frames."""

    def estimate(self, first: Tensor, second: Tensor, levels: list[int]) -> list[Tensor]:
        if has_hooks(self.children()) and not torch.compiler.is_compiling():
            with allowing_winograd(False):  # a hook may count on one call for both frames, and on NCHW
                return self._estimate_together(first, second, levels)
        if self.training:
            return self._estimate_together(first, second, levels)
        return self.decode(self.encode(first, levels), self.encode(second, levels), levels)  # less memory

    def _estimate_together(self, first: Tensor, second: Tensor, levels: list[int]) -> list[Tensor]:
        halves = [both.chunk(2) for both in self.encode(torch.cat([first, second]), levels)]
        return self.decode([half[0] for half in halves], [half[1] for half in halves], levels)

    def stage(self, function: Callable[..., Result], *arguments: object) -> Result:
        if self.recomputes_activations and torch.is_grad_enabled():
            return checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=False)
        return function(*arguments)


def check_frames(first: NDArray[np.uint8], second: NDArray[np.uint8], network: FlowNetwork) -> None:
    frames = [np.asarray(frame) for frame in (first, second)]
    shape = frames[0].shape
    if any(f.dtype != np.uint8 or f.shape != shape or shape[2:] != (3,) or not f.size for f in frames):
        found = " and ".join(f"{frame.dtype} {frame.shape}" for frame in frames)
        raise FlowtrainError(f"predict expects two uint8 RGB frames of one shape (H, W, 3), got {found}")
    require_room(shape[0], shape[1], network.inference_bytes_per_pixel, next(network.parameters()).device)


def as_batch(frame: NDArray[np.uint8], network: nn.Module) -> Tensor:
    weight = next(network.parameters())
    pixels = torch.from_numpy(np.array(frame)).to(weight.device)  # a copy, which has no negative stride
    return pixels[None].permute(0, 3, 1, 2).contiguous().to(weight.dtype).div_(255)


def as_array(flow: Tensor) -> NDArray[np.float32]:
    return flow[0].permute(1, 2, 0).float().contiguous().cpu().numpy()


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    was_training = network.training
    try:
        network.eval()
        yield
    finally:
        network.train(was_training)


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    return images if images.shape[2:] == size else interpolate(images, size, mode="bilinear")
