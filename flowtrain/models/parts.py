"""The layers that both networks are made of."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

SLOPE = 0.1


def conv(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation)
    return nn.Sequential(layer, nn.LeakyReLU(SLOPE, inplace=True))


def flow_head(inputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, 2, 3, padding=1)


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

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([layer(features), features], dim=1)
        return features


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
