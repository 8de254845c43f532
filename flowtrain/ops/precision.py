"""What autocast narrows, and what it must leave alone."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def is_autocast(like: Tensor) -> bool:
    return like.device.type != "meta" and torch.is_autocast_enabled(like.device.type)


def convolution_input(tensor: Tensor) -> Tensor:
    """As autocast casts it. torch's `register_autocast` would fix one type for all regions."""
    is_eligible = is_autocast(tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(tensor.device.type)) if is_eligible else tensor


def widened(tensor: Tensor) -> Tensor:
    """Under autocast, to float32. In bfloat16 a flow of 100 px is a multiple of half a pixel."""
    return tensor.float() if is_autocast(tensor) and tensor.dtype != torch.float64 else tensor


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(like.device.type, enabled=False) if is_autocast(like) else nullcontext()
