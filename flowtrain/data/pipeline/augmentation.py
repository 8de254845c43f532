"""Geometric and photometric augmentation, batched on the training device."""

import numpy as np
import torch
from torch import Tensor

from flowtrain.data.pipeline.augment_params import NOISE_OFFSETS, AugmentConfig
from flowtrain.data.pipeline.batch import Batch, RawBatch
from flowtrain.data.randomness import Stream, random_at
from flowtrain.ops.warp import pixel_grid, sample


class Augmentation:
    """Applies the random numbers that came with a batch. It draws none, and never waits for the device."""

    def __init__(self, config: AugmentConfig, device: torch.device) -> None:
        self._config = config
        height, width = config.crop
        # A frame's noise is a window of one table, so it is the same on any device and in any batch.
        count = 3 * height * width
        table = random_at(Stream.NOISE).standard_normal(NOISE_OFFSETS + count, dtype=np.float32)
        self._noise_windows = torch.from_numpy(table).to(device).unfold(0, count, 1)
        self._pixels = pixel_grid(height, width, self._noise_windows)

    @torch.no_grad()
    def __call__(self, raw: RawBatch) -> Batch:
        first, second, flow = map(_channels_first, (raw.first, raw.second, raw.flow))
        batch = Batch(first, second, flow, raw.valid[:, None].float())
        is_cropped_already = self._config.only_crops and list(first.shape[2:]) == self._config.crop
        if not is_cropped_already:
            batch = self._crop(batch, raw)
        first, second = self._recolour(batch.first, raw, frame=0), self._recolour(batch.second, raw, frame=1)
        return Batch(first, second, batch.flow, batch.valid)

    def _crop(self, batch: Batch, raw: RawBatch) -> Batch:
        """Crop, zoom, turn and flip in one resampling, and change the flow to match."""
        # These are (B, 2, h, w): where each pixel of the crop lies in the source frame.
        in_first = _transform(raw.to_source[:, 0], self._pixels[None])
        in_second = _transform(raw.to_source[:, 1], self._pixels[None])
        # Dividing by the valid fraction of the weights keeps the zeros of sparse flow out of the mean.
        coverage = sample(batch.valid, in_first)
        source_flow = sample(batch.flow * batch.valid, in_first) / coverage.clamp(min=0.5)
        valid = (coverage >= 0.5).float()
        # Follow the flow into the second source frame, and map that point into the second crop.
        flow = _transform(raw.from_source, in_first + source_flow) - self._pixels
        return Batch(sample(batch.first, in_first), sample(batch.second, in_second), flow * valid, valid)

    def _recolour(self, image: Tensor, raw: RawBatch, frame: int) -> Tensor:
        image = _transform(raw.colour[:, frame], image / 255).clamp_(0, 1)
        if self._config.gamma:
            image = image.pow_(raw.gamma[:, frame, None, None, None])
        if self._config.noise:
            noise = self._noise_windows[raw.noise_offsets[:, frame]].view(image.shape)
            image = image.addcmul_(noise, raw.noise[:, None, None, None]).clamp_(0, 1)
        return image


def _channels_first(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format, copy=True)


def _transform(matrix: Tensor, values: Tensor) -> Tensor:
    """Apply (B, N, N + 1) affine maps to (B, N, H, W). A matmul would be rounded by TF32."""
    columns = matrix[..., None, None].unbind(2)
    result = columns[-1]
    for column, channel in zip(columns[:-1], values.split(1, dim=1), strict=True):
        result = torch.addcmul(result, column, channel)
    return result
