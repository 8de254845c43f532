"""Mixed precision: features may be rounded to 16 bits, but flow may not."""

from collections.abc import Callable

import torch
from torch import Tensor


def is_autocast(like: Tensor) -> bool:
    return like.device.type != "meta" and torch.is_autocast_enabled(like.device.type)


def convolution_input(tensor: Tensor) -> Tensor:
    """Casts as autocast does for a convolution. `register_autocast` would fix one type for all regions."""
    is_eligible = is_autocast(tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(tensor.device.type)) if is_eligible else tensor


def widened(tensor: Tensor) -> Tensor:
    """Casts to float32 under autocast. In bfloat16, a flow of 100 px is a multiple of half a pixel."""
    return tensor.float() if is_autocast(tensor) and tensor.dtype != torch.float64 else tensor


def in_full_precision(layer: Callable[[Tensor], Tensor], tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`layer(tensor)`, with autocast turned off. `dtype` is that of the layer's weights."""
    if not is_autocast(tensor):
        return layer(tensor)
    with torch.autocast(tensor.device.type, enabled=False):
        result = layer(tensor.to(dtype))
    return widened(result)
