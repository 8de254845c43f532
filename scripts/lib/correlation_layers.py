"""What the CPU benchmark and the GPU checks share: the shapes, the rivals and the work that is timed."""

import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from flowtrain.ops.reference import cost_volume
from flowtrain.ops.search import Search

# PWC-Net's five levels at 384x448, as (channels, height, width).
SHAPES = [(32, 96, 112), (64, 48, 56), (96, 24, 28), (128, 12, 14), (196, 6, 7)]
PWCNET_SEARCH = Search()
LAYOUTS = (torch.contiguous_format, torch.channels_last)
Layer = Callable[[Tensor, Tensor], Tensor]


def label(shape: tuple[int, ...]) -> str:
    return "{}@{}x{}".format(*shape)


def rivals(search: Search = PWCNET_SEARCH) -> dict[str, Layer]:
    """Other ways to the same mean. spatial-correlation-sampler counts where it is installed."""
    layers: dict[str, Layer] = {
        "slices": partial(cost_volume, radius=search.radius, dilation=search.dilation)
    }
    try:
        from spatial_correlation_sampler import spatial_correlation_sample
    except ImportError:
        warnings.warn("spatial-correlation-sampler cannot be imported, so it is not timed", stacklevel=1)
        return layers

    def sampler(first: Tensor, second: Tensor) -> Tensor:
        sums = spatial_correlation_sample(
            first, second, patch_size=search.sides, dilation_patch=search.dilation
        )
        return sums.flatten(1, 2) / first.shape[1]

    return layers | {"sampler": sampler}


def random_inputs(
    shape: tuple[int, ...],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    layout: torch.memory_format = torch.contiguous_format,
) -> tuple[Tensor, Tensor, Tensor]:
    """Two feature maps, and a gradient for their cost volume."""
    first, second, grad = (
        torch.randn(size, device=device, dtype=dtype).contiguous(memory_format=layout)
        for size in (shape, shape, (shape[0], 81, *shape[2:]))
    )
    return first.requires_grad_(), second.requires_grad_(), grad


def both_passes(layer: Layer, first: Tensor, second: Tensor, grad: Tensor) -> list[Tensor]:
    out = layer(first, second)
    return [out.detach(), *torch.autograd.grad(out, (first, second), grad)]
