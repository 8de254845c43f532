"""What `predict` takes from Python: arrays or tensors, single or in a batch, in colour or grey."""

from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from flowtrain.errors import FlowtrainError

_CHANNELS = (1, 3)
_ROUNDING = 1e-3  # by which a float frame may leave its range


class Frames(NamedTuple):
    """The caller's frames, and how they were given, so that the flow can be returned in the same way."""

    pixels: Tensor  # (B, 1 or 3, H, W): uint8, or floats from 0 to 1
    is_tensor: bool
    is_batch: bool
    is_channels_first: bool

    @classmethod
    def of(cls, name: str, given: Any) -> "Frames":
        """`name` is for errors."""
        is_tensor = isinstance(given, Tensor)
        pixels = given.detach() if is_tensor else _from_array(name, given)
        _check_values(name, pixels)
        shape = tuple(pixels.shape)
        if len(shape) == 2:
            return cls(pixels[None, None], is_tensor, False, is_tensor)
        if len(shape) not in (3, 4) or not (shape[-3] in _CHANNELS or shape[-1] in _CHANNELS):
            raise FlowtrainError(
                f"predict: {name} has the shape {shape}; expected (H, W), or (H, W, C) or (C, H, W) with "
                "1 or 3 channels and no alpha, or a batch such as (B, C, H, W)"
            )
        # Where a tiny frame fits both, a tensor has its channels first and an array has them last.
        is_channels_first = shape[-3] in _CHANNELS and (is_tensor or shape[-1] not in _CHANNELS)
        pixels = pixels if is_channels_first else pixels.movedim(-1, -3)
        return cls(pixels if len(shape) == 4 else pixels[None], is_tensor, len(shape) == 4, is_channels_first)

    def describe(self) -> str:
        count, _, height, width = self.pixels.shape
        return f"{count} frame(s) of {width}x{height}"

    def alike(self, flow: Tensor) -> Any:
        """Give (B, 2, H, W) flow the form that these frames had."""
        flow = flow if self.is_channels_first else flow.movedim(1, -1)
        flow = (flow if self.is_batch else flow[0]).to(self.pixels.device, torch.float32).contiguous()
        return flow if self.is_tensor else flow.numpy()


def as_rgb(pixels: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Turn the `pixels` of Frames into what `forward` takes."""
    colours = pixels.to(device).expand(-1, 3, -1, -1).contiguous().to(dtype)
    return colours.div_(255) if pixels.dtype == torch.uint8 else colours


def _from_array(name: str, given: Any) -> Tensor:
    # Converting a PIL image of 16 or 32 bits would cut it off at 255.
    is_convertible = isinstance(given, Image.Image) and not given.mode.startswith(("I", "F"))
    try:
        array = np.asarray(given.convert("RGB") if is_convertible else given)
        # A copy, since torch takes no array that is reversed, read-only or in the other byte order.
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (TypeError, ValueError) as error:
        raise FlowtrainError(
            f"predict: {name} is a {type(given).__name__} that holds no image; expected an array or a tensor"
        ) from error


def _check_values(name: str, pixels: Tensor) -> None:
    if not pixels.numel():
        raise FlowtrainError(f"predict: {name} is empty, with the shape {tuple(pixels.shape)}")
    found = str(pixels.dtype).removeprefix("torch.")
    if pixels.is_floating_point():
        low, high = (float(one) for one in pixels.aminmax())
        if low >= -_ROUNDING and high <= 1 + _ROUNDING:
            return
        found += f" from {low:.4g} to {high:.4g}"
    elif pixels.dtype == torch.uint8:
        return
    raise FlowtrainError(f"predict: {name} is {found}; expected uint8, or floats from 0 (black) to 1 (white)")
