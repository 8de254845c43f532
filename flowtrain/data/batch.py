"""A batch as it travels to the device, and as the network gets it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.data.augment_params import AugmentParams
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


def collate(samples: Sequence[Sample], params: Sequence[AugmentParams], crop: Sequence[int] = ()) -> RawBatch:
    sizes = {sample.valid.shape for sample in samples}
    height, width = map(max, zip(*sizes, strict=True))
    if len(sizes) > 1 and [height, width] == list(crop):
        height += 1  # or augmentation would take the smaller frames for cropped already
    arrays = [(sample.first, sample.second, sample.flow, sample.valid) for sample in samples]
    numbers = [torch.from_numpy(np.stack(column)) for column in zip(*params, strict=True)]
    return RawBatch(
        *(_stack_padded(column, height, width) for column in zip(*arrays, strict=True)),
        *(tensor.float() if tensor.is_floating_point() else tensor for tensor in numbers),
    )


def _stack_padded(arrays: Sequence[NDArray[Any]], height: int, width: int) -> Tensor:
    """KITTI's frames differ in size. Augmentation never reads the padding."""
    if all(array.shape[:2] == (height, width) for array in arrays):
        return torch.from_numpy(np.stack(arrays))
    stacked = np.zeros((len(arrays), height, width, *arrays[0].shape[2:]), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[: array.shape[0], : array.shape[1]] = array
    return torch.from_numpy(stacked)
