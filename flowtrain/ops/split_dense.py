"""A dense block for a GPU, with its sums regrouped so that nothing is concatenated.

Each layer reads the block's input and every earlier layer's output. Call those the pieces. cuDNN would copy
them out of a shared buffer for every layer, and their total width is odd, which tensor cores do not take.
So each piece is convolved once, as soon as it exists, with its share of the weights of all later layers.
The result's first channels finish the next layer, and the others are carried on as partial sums.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv2d, leaky_relu_, pad

from flowtrain.ops.precision import convolution_input

_CHANNEL_MULTIPLE = 8


class Filters(NamedTuple):
    """Of a 3x3 convolution that keeps the size."""

    weight: Tensor
    bias: Tensor


def read_dense_block(
    inputs: Sequence[Tensor], layers: Sequence[Filters], slope: float, readers: Sequence[Filters]
) -> list[Tensor]:
    """Each reader's convolution of the block's result, which itself is never made.

    That is x = cat(inputs), then x = cat([leaky_relu(conv(x)), x]) for each layer.
    """
    # Everything here has its channels as the last dimension, so that no gradient can get another layout.
    piece = _joined([_channels_last(one) for one in inputs], dim=3)
    widths = [sum(one.shape[1] for one in inputs), *(len(layer.weight) for layer in layers)]
    # A layer's input channels are its pieces from the last to the first.
    shares = [
        _channels_last(layer.weight).split(widths[: number + 1][::-1], 3)[::-1]
        for number, layer in enumerate([*layers, *readers])
    ]
    carried = None
    for number in range(len(widths)):
        weight = _joined([share[number] for share in shares[number:]], dim=0)
        sums = _convolved(piece, weight)
        if carried is not None:
            sums = sums + carried
        if number < len(layers):
            own, carried = sums.split([widths[number + 1], sums.shape[3] - widths[number + 1]], 3)
            piece = leaky_relu_(own + layers[number].bias.to(own.dtype), slope)
    sizes = [len(reader.weight) for reader in readers]
    *results, _ = sums.split([*sizes, sums.shape[3] - sum(sizes)], 3)
    return [
        (result + reader.bias.to(result.dtype)).permute(0, 3, 1, 2)
        for result, reader in zip(results, readers, strict=True)
    ]


def before_pixel_shuffle(weight: Tensor, bias: Tensor) -> Filters:
    """`pixel_shuffle` of their result is the transposed convolution of size 4, stride 2 and padding 1."""
    # Output row 2y + a takes input row y + d through tap a + 1 - 2d, and likewise for columns.
    taps = pad(weight, [1, 1, 1, 1]).unflatten(3, (3, 2)).unflatten(2, (3, 2)).flip(2, 4)
    return Filters(taps.permute(1, 3, 5, 0, 2, 4).flatten(0, 2), bias[:, None].expand(-1, 4).flatten())


def _channels_last(tensor: Tensor) -> Tensor:
    return convolution_input(tensor).permute(0, 2, 3, 1)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    """Filled up with zeros for the tensor cores."""
    shape = list(parts[0].shape)
    shape[dim] = -sum(part.shape[dim] for part in parts) % _CHANNEL_MULTIPLE
    return torch.cat([*parts, parts[0].new_zeros(shape)], dim).contiguous()


def _convolved(piece: Tensor, weight: Tensor) -> Tensor:
    if missing := piece.shape[3] - weight.shape[3]:
        weight = pad(weight, [0, missing])
    return conv2d(piece.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)
