"""Layers that compute what their torch counterparts do, by the route that routes.py chooses for them."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from flowtrain.ops import routes
from flowtrain.ops.convolution import WinogradConvolution
from flowtrain.ops.correlation import correlation
from flowtrain.ops.precision import in_full_precision

Method = TypeVar("Method", bound=Callable[..., Any])


class Conv(nn.Conv2d):
    """A 3x3 convolution, padded so that only its stride changes the size."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=dilation, dilation=dilation)

    def forward(self, input: Tensor) -> Tensor:
        dilation = self.dilation[0] if isinstance(self.dilation, tuple) else self.dilation
        # Winograd's kernel reads and writes channels_last, and a layer should keep its input's layout.
        fits = input.stride(1) == 1 and input.shape[1] == self.weight.shape[1] and is_3x3(self, dilation)
        if fits and routes.uses_winograd(input, self.weight, self.bias, dilation):
            return WinogradConvolution.apply(input, self.weight, self.bias, dilation)
        return super().forward(input)


def is_3x3(layer: nn.Conv2d, dilation: int = 1) -> bool:
    """Whether it is an ordinary 3x3 convolution that keeps the size. A user may have edited any setting."""
    return (
        layer.weight.shape[2:] == (3, 3)
        and layer.padding == layer.dilation == (dilation, dilation)
        and (layer.stride, layer.groups, layer.padding_mode) == ((1, 1), 1, "zeros")
    )


class FlowUpsampler(nn.ConvTranspose2d):
    """A transposed convolution that doubles a flow's size. Autocast does not round the flow in it."""

    def __init__(self) -> None:
        super().__init__(2, 2, 4, stride=2, padding=1)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        return in_full_precision(partial(super().forward, output_size=output_size), input, self.weight.dtype)


class Sequential(nn.Sequential):
    """torch's Sequential, run in the memory layout that suits its layers."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(laid_out_for(self, input))


class FeaturePyramid(nn.ModuleList):
    """Runs its modules one after another, and returns each one's output by its level, counted from 1."""

    def forward(self, features: Tensor) -> dict[int, Tensor]:
        pyramid = {}
        for level, layers in enumerate(self, 1):
            pyramid[level] = features = layers(laid_out_for(layers, features))
        return pyramid


def laid_out_for(layers: nn.Module, features: Tensor) -> Tensor:
    layout = torch.contiguous_format if routes.needs_contiguous_input(layers) else torch.channels_last
    return features.contiguous(memory_format=layout)


def concatenate(*maps: Tensor) -> Tensor:
    """`torch.cat` along the channels, in the memory layout that is fastest for a convolution to read."""
    return torch.cat([one.permute(0, 2, 3, 1) for one in maps], 3).permute(0, 3, 1, 2)


def residual(layer: nn.Module, features: Tensor) -> Tensor:
    """`features + layer(features)`. A layer that changes the shape gets no skip connection."""
    change = layer(features)
    if change.shape != features.shape:
        return change
    return change.add_(features) if routes.overwrites_output(layer) else features + change


def cost_volume(first: Tensor, second: Tensor, radius: int, backend: str) -> Tensor:
    """`correlation`, with its result in the memory layout of `first`."""
    return correlation(first, second, radius, backend=backend, channels_last=first.stride(1) == 1)


def recomputable(method: Method) -> Method:
    """Marks a network's method as one unit of activation checkpointing.

    While the network's `recomputes_activations` is set, only the method's arguments are kept for the
    backward pass, which runs the method again. At all other times the mark has no effect.
    """

    @wraps(method)
    def run(network: Any, *arguments: Any, **keywords: Any) -> Any:
        call = partial(method, network, **keywords)
        if not (network.recomputes_activations and torch.is_grad_enabled()):
            return call(*arguments)
        return checkpoint(
            call, *arguments, use_reentrant=False, preserve_rng_state=routes.replays_rng(network)
        )

    return cast(Method, run)
