"""Collate samples into a RawBatch, which travels to the device. Augmentation makes a Batch of it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.data.pipeline.augment_params import AugmentParams
from flowtrain.data.sample import Sample


class RawBatch(NamedTuple):
    """Whole frames as they were read, padded to one size, and the numbers of their augmentation."""

    first: Tensor  # (B, H, W, 3) uint8
    second: Tensor
    flow: Tensor  # (B, H, W, 2) float32
    valid: Tensor  # (B, H, W) bool
    to_source: Tensor  # From here on, these are the fields of AugmentParams, stacked.
    from_source: Tensor
    colour: Tensor
    gamma: Tensor
    noise: Tensor
    noise_offsets: Tensor

    def to(self, device: torch.device) -> "RawBatch":
        return RawBatch(*(tensor.to(device, non_blocking=device.type == "cuda") for tensor in self))

    def split(self, most: int | None) -> list["RawBatch"]:
        """Split into the fewest micro-batches of at most `most` pairs, as equal in size as they can be."""
        count = math.ceil(len(self.first) / most) if most else 1
        if count == 1:
            return [self]
        return [RawBatch(*part) for part in zip(*(t.tensor_split(count) for t in self), strict=True)]


class Batch(NamedTuple):
    """Augmented crops, as the network and the loss get them."""

    first: Tensor  # (B, 3, h, w), RGB in [0, 1]
    second: Tensor
    flow: Tensor  # (B, 2, h, w) pixels; zero where not valid
    valid: Tensor  # (B, 1, h, w): 1.0 or 0.0


class Collator:
    """Copies each sample into the batch as it is read. That is faster than stacking them all at the end."""

    def __init__(self, count: int) -> None:
        self.sizes: list[tuple[int, int]] = []  # each sample's height and width
        self._count = count
        self._stacks: list[NDArray[Any]] = []  # first, second, flow and valid, each (count, H, W, ...)

    def add(self, sample: Sample) -> None:
        arrays = sample.first, sample.second, sample.flow, sample.valid
        height, width = sample.valid.shape
        if not self._stacks:
            self._stacks = [np.empty((self._count, *array.shape), array.dtype) for array in arrays]
        self._pad_to(height, width)
        for stack, array in zip(self._stacks, arrays, strict=True):
            target = stack[len(self.sizes)]
            target[:height, :width] = array
            target[height:], target[:, width:] = 0, 0
        self.sizes.append((height, width))

    def batch(self, params: Sequence[AugmentParams], crop: Sequence[int]) -> RawBatch:
        if len(set(self.sizes)) > 1 and list(self._stacks[0].shape[1:3]) == list(crop):
            # Augmentation does not resample a batch of the crop's size, but the smaller frames need it.
            self._pad_to(crop[0] + 1, crop[1])
        numbers = [torch.from_numpy(np.stack(field)) for field in zip(*params, strict=True)]
        numbers = [tensor.float() if tensor.is_floating_point() else tensor for tensor in numbers]
        return RawBatch(*map(torch.from_numpy, self._stacks), *numbers)

    def _pad_to(self, height: int, width: int) -> None:
        """Frames can differ in size, as KITTI's do. Augmentation never reads the padding."""
        _, old_height, old_width, _ = self._stacks[0].shape
        if height > old_height or width > old_width:
            margins = [(0, 0), (0, max(0, height - old_height)), (0, max(0, width - old_width)), (0, 0)]
            self._stacks = [np.pad(stack, margins[: stack.ndim]) for stack in self._stacks]
