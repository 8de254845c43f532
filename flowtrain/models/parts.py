"""The layers that the networks are made of."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from flowtrain.models.edits import has_hooks
from flowtrain.ops.convolution import convolve, is_traced
from flowtrain.ops.dense import dense_block
from flowtrain.ops.split_dense import Filters

SLOPE = 0.1


class Conv(nn.Conv2d):
    """3x3, and padded so that only its stride changes the size."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=dilation, dilation=dilation)

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(self.dilation, tuple) and self.keeps_the_size(self.dilation[0]):
            return convolve(input, self.weight, self.bias, self.dilation[0])
        return super().forward(input)

    def keeps_the_size(self, dilation: int = 1) -> bool:
        """As a plain 3x3 convolution does. A program may have edited any of these."""
        geometry = (
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            self.padding_mode,
            self.weight.shape[2:],
        )
        return geometry == ((1, 1), (dilation, dilation), (dilation, dilation), 1, "zeros", (3, 3))


def conv(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, outputs, stride, dilation), nn.LeakyReLU(SLOPE, inplace=True))


def flow_head(inputs: int) -> nn.Conv2d:
    return Conv(inputs, 2)


def pyramid_level(inputs: int, outputs: int, depth: int = 3) -> nn.Sequential:
    """Halves the size."""
    return nn.Sequential(conv(inputs, outputs, stride=2), *(conv(outputs, outputs) for _ in range(depth - 1)))


def conv_stack(inputs: int, widths: Sequence[int], dilations: Sequence[int]) -> nn.Sequential:
    layers = zip((inputs, *widths), widths, dilations, strict=False)
    return nn.Sequential(*(conv(before, after, dilation=dilation) for before, after, dilation in layers))


class DenseBlock(nn.Module):
    """Each layer puts its output in front of its input."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(conv(inputs + sum(widths[:n]), width) for n, width in enumerate(widths))
        self.outputs = inputs + sum(widths)

    def forward(self, features: Tensor, *more: Tensor) -> Tensor:
        """The input may come in parts, which saves joining them first."""
        if self._can_share_a_buffer():
            weights, biases = zip(*self.filters(), strict=True)
            return dense_block([features, *more], weights, biases, SLOPE)
        features = torch.cat([features, *more], dim=1)
        for layer in self.layers:
            features = torch.cat([layer(features), features], dim=1)
        return features

    def filters(self) -> list[Filters]:
        convs = [layer for layer in self.modules() if isinstance(layer, Conv)]
        return [Filters(layer.weight, layer.bias) for layer in convs if layer.bias is not None]

    def _can_share_a_buffer(self) -> bool:
        """That never calls the layers, so it would pass over a hook, or a layer that someone has changed."""
        return not (is_traced() or has_hooks([self])) and all(_is_as_made(layer) for layer in self.layers)


def _is_as_made(layer: Any) -> bool:
    if [type(part) for part in layer.modules()] != [nn.Sequential, Conv, nn.LeakyReLU]:
        return False
    convolution, activation = layer
    return bool(
        convolution.bias is not None and convolution.keeps_the_size() and activation.negative_slope == SLOPE
    )


def channels_last(tensor: Tensor) -> Tensor:
    """Narrow convolutions are faster this way, and Winograd's need it."""
    return tensor.contiguous(memory_format=torch.channels_last)


def local_mean(image: Tensor, size: int) -> Tensor:
    return avg_pool2d(image, size, stride=1, padding=size // 2, count_include_pad=False)


def normalize_features(features: Tensor) -> Tensor:
    """Centre each channel over the frame, and give each pixel's vector unit spread.

    Raw features match themselves almost equally at every shift, which leaves an untrained network
    nothing to learn from. After this the cost volume holds cosines.
    """
    return unit_spread(features - features.mean((2, 3), keepdim=True))


def unit_spread(features: Tensor) -> Tensor:
    return features * torch.rsqrt((features * features).mean(1, keepdim=True) + 1e-4)


def initialize(network: nn.Module) -> None:
    """Kaiming's rule, as in the paper. PyTorch's default shrinks the cost volume a thousandfold."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            # Torch takes a transposed convolution's fan-in from its outputs.
            transposed = isinstance(layer, nn.ConvTranspose2d)
            nn.init.kaiming_normal_(layer.weight, mode="fan_out" if transposed else "fan_in")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
