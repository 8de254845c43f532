"""What both networks share: frames of any size in, flow in the frames' pixels out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate

from flowtrain.errors import FlowtrainError


@dataclass
class ModelConfig:
    """All that is needed to rebuild a network. Checkpoints store it."""

    name: str
    normalize_features: bool


class FlowNetwork(nn.Module, ABC):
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
        levels = self.levels(height, width)
        step = 2 ** levels[0]
        size = -(-height // step) * step, -(-width // step) * step
        # Resized rather than padded, as the released network is run.
        flows = self.estimate(resize(first, size), resize(second, size), levels)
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
        frames = [np.asarray(frame) for frame in (first, second)]
        shape = frames[0].shape
        if any(f.dtype != np.uint8 or f.shape != shape or shape[2:] != (3,) or not f.size for f in frames):
            found = " and ".join(f"{frame.dtype} {frame.shape}" for frame in frames)
            raise FlowtrainError(f"predict expects two uint8 RGB frames of one shape (H, W, 3), got {found}")
        weight = next(self.parameters())
        pair = torch.from_numpy(np.stack(frames)).to(weight.device).permute(0, 3, 1, 2)
        was_training = self.training
        try:
            flow = self.eval()(*(pair.contiguous().to(weight.dtype) / 255).split(1))
        finally:
            self.train(was_training)
        return flow[0].permute(1, 2, 0).float().contiguous().cpu().numpy()


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    return images if images.shape[2:] == size else interpolate(images, size, mode="bilinear")
