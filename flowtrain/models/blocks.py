"""The blocks that the networks are built from."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from flowtrain.ops.dense import SLOPE, DenseBlock
from flowtrain.ops.layers import Conv


def conv(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, outputs, stride, dilation), nn.LeakyReLU(SLOPE, inplace=True))


def pyramid_level(inputs: int, outputs: int, depth: int = 3) -> nn.Sequential:
    """`depth` convolutions, of which the first halves the size."""
    return nn.Sequential(conv(inputs, outputs, stride=2), *(conv(outputs, outputs) for _ in range(depth - 1)))


def conv_stack(inputs: int, widths: Sequence[int], dilations: Sequence[int]) -> nn.Sequential:
    layers = zip((inputs, *widths), widths, dilations, strict=False)
    return nn.Sequential(*(conv(before, after, dilation=dilation) for before, after, dilation in layers))


def dense_block(inputs: int, widths: Sequence[int]) -> DenseBlock:
    """Its output has `inputs + sum(widths)` channels."""
    return DenseBlock([conv(inputs + sum(widths[:number]), width) for number, width in enumerate(widths)])


def upsample(image: Tensor, factor: int = 2) -> Tensor:
    return interpolate(image, scale_factor=factor, mode="bilinear")


def local_mean(image: Tensor, size: int) -> Tensor:
    return avg_pool2d(image, size, stride=1, padding=size // 2, count_include_pad=False)


def normalize_features(features: Tensor) -> Tensor:
    """Centres each channel over the frame, and then applies `rms_normalize`.

    Raw features match themselves almost equally at every shift, which leaves an untrained network
    nothing to learn from. After this the cost volume holds cosines.
    """
    return rms_normalize(features - features.mean((2, 3), keepdim=True))


def rms_normalize(features: Tensor) -> Tensor:
    """Scales each pixel's vector to a root mean square of 1."""
    return features * torch.rsqrt((features * features).mean(1, keepdim=True) + 1e-4)


def initialize(network: nn.Module) -> None:
    """Applies Kaiming's rule, as the paper does. PyTorch's default shrinks the cost volume a thousandfold."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            # torch takes a transposed convolution's fan-in from its outputs.
            nn.init.kaiming_normal_(layer.weight, mode="fan_out" if layer.transposed else "fan_in")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
