"""A batch as it travels to the device, and as the network gets it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.data.pipeline.augment_params import AugmentParams
from flowtrain.data.sample import Sample


class RawBatch(NamedTuple):
    """Whole frames as read, padded to one size, then the fields of AugmentParams."""

    first: Tensor  # (B, H, W, 3) uint8
    second: Tensor
    flow: Tensor  # (B, H, W, 2) float32
    valid: Tensor  # (B, H, W) bool
    to_source: Tensor
    from_source: Tensor
    colour: Tensor
    gamma: Tensor
    noise: Tensor
    noise_offsets: Tensor

    def to(self, device: torch.device) -> "RawBatch":
        return RawBatch(*(tensor.to(device, non_blocking=device.type == "cuda") for tensor in self))

    def split(self, most: int | None) -> list["RawBatch"]:
        """Into as few parts of at most so many pairs as can be, of near-equal size."""
        count = -(-len(self.first) // (most or len(self.first)))
        if count == 1:
            return [self]
        return [RawBatch(*part) for part in zip(*(t.tensor_split(count) for t in self), strict=True)]


class Batch(NamedTuple):
    first: Tensor  # (B, 3, h, w), RGB in [0, 1]
    second: Tensor
    flow: Tensor  # (B, 2, h, w) pixels; zero where not valid
    valid: Tensor  # (B, 1, h, w): 1.0 or 0.0


class Collator:
    """Takes each pair as it is read, while it is in the cache and before the next needs memory."""

    def __init__(self, count: int) -> None:
        self.sizes: list[tuple[int, int]] = []  # of the pairs so far
        self._count, self._stacks = count, list[NDArray[Any]]()

    def add(self, sample: Sample) -> None:
        arrays = sample.first, sample.second, sample.flow, sample.valid
        height, width = sample.valid.shape
        self._stacks = self._stacks or [np.empty((self._count, *one.shape), one.dtype) for one in arrays]
        self._make_room(height, width)
        for stack, array in zip(self._stacks, arrays, strict=True):
            target = stack[len(self.sizes)]
            target[:height, :width] = array
            target[height:], target[:, width:] = 0, 0
        self.sizes.append((height, width))

    def batch(self, params: Sequence[AugmentParams], crop: Sequence[int] = ()) -> RawBatch:
        if len(set(self.sizes)) > 1 and list(self._stacks[0].shape[1:3]) == list(crop):
            self._make_room(crop[0] + 1, 0)  # or augmentation would take the smaller frames for cropped
        numbers = [torch.from_numpy(np.stack(column)) for column in zip(*params, strict=True)]
        return RawBatch(
            *(torch.from_numpy(stack) for stack in self._stacks),
            *(tensor.float() if tensor.is_floating_point() else tensor for tensor in numbers),
        )

    def _make_room(self, height: int, width: int) -> None:
        """KITTI's frames differ in size. Augmentation never reads the padding."""
        below, right = (
            max(0, new - old) for new, old in zip((height, width), self._stacks[0].shape[1:], strict=False)
        )
        if below or right:
            margins = [(0, 0), (0, below), (0, right), (0, 0)]
            self._stacks = [np.pad(stack, margins[: stack.ndim]) for stack in self._stacks]
