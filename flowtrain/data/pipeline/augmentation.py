"""Geometric and photometric augmentation, batched on the training device."""

import numpy as np
import torch
from torch import Tensor

from flowtrain.data.pipeline.augment_params import NOISE_OFFSETS, AugmentConfig
from flowtrain.data.pipeline.batch import Batch, RawBatch
from flowtrain.data.randomness import Stream, random_at
from flowtrain.ops.warp import pixel_grid, sample


class Augmentation:
    """Applies the numbers that came with a batch. It draws none itself and never waits for the device."""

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
        first, second, flow = (_channels_first(tensor) for tensor in (raw.first, raw.second, raw.flow))
        batch = Batch(first, second, flow, raw.valid[:, None].float())
        if not self._is_cropped_already(raw):
            batch = self._resample(batch, raw)
        return batch._replace(
            first=self._recolour(batch.first, raw, 0), second=self._recolour(batch.second, raw, 1)
        )

    def _is_cropped_already(self, raw: RawBatch) -> bool:
        return self._config.only_crops and list(raw.valid.shape[1:]) == self._config.crop

    def _resample(self, batch: Batch, raw: RawBatch) -> Batch:
        in_first, in_second = (_transform(raw.to_source[:, frame], self._pixels[None]) for frame in (0, 1))
        # Dividing by the valid share of the weights keeps the zeros of sparse flow out of the mean.
        coverage = sample(batch.valid, in_first)
        source_flow = sample(batch.flow * batch.valid, in_first) / coverage.clamp(min=0.5)
        valid = (coverage >= 0.5).float()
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
    """Apply (B, N, N + 1) affine maps to (B, N, H, W). Not a matmul, which TF32 would round."""
    columns = matrix[..., None, None].unbind(2)
    result = columns[-1]
    for column, channel in zip(columns[:-1], values.split(1, dim=1), strict=True):
        result = torch.addcmul(result, column, channel)
    return result
