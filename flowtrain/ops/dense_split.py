"""A dense block for a GPU, with its sums regrouped so that nothing is concatenated.

Each layer reads the block's input and every earlier layer's output. Call those the pieces. cuDNN would copy
them out of a shared buffer for every layer, and their total width is odd, which tensor cores do not take.
So each piece is convolved once, as soon as it exists, with its slice of the weights of all later layers.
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
    """The parameters of a 3x3 convolution that keeps the size."""

    weight: Tensor
    bias: Tensor


def split_dense_block(
    inputs: Sequence[Tensor], layers: Sequence[Filters], slope: float, heads: Sequence[Filters]
) -> list[Tensor]:
    """Returns each head's convolution of the block's result, without ever making that result.

    The result is x = cat(inputs), then x = cat([leaky_relu(conv(x)), x]) for each layer.
    """
    # Everything here has its channels as the last dimension, so that no gradient can get another layout.
    piece = _joined([_channels_last(one) for one in inputs], dim=3)
    widths = [sum(one.shape[1] for one in inputs), *(len(layer.weight) for layer in layers)]
    # A layer's input channels are its pieces from the last to the first.
    slices = [
        _channels_last(layer.weight).split(widths[: number + 1][::-1], 3)[::-1]
        for number, layer in enumerate([*layers, *heads])
    ]
    carried = None
    for number in range(len(widths)):
        weight = _joined([one[number] for one in slices[number:]], dim=0)
        sums = _convolved(piece, weight)
        if carried is not None:
            sums = sums + carried
        if number < len(layers):
            own, carried = sums.split([widths[number + 1], sums.shape[3] - widths[number + 1]], 3)
            piece = leaky_relu_(own + layers[number].bias.to(own.dtype), slope)
    sizes = [len(head.weight) for head in heads]
    *results, _ = sums.split([*sizes, sums.shape[3] - sum(sizes)], 3)
    return [
        (result + head.bias.to(result.dtype)).permute(0, 3, 1, 2)
        for result, head in zip(results, heads, strict=True)
    ]


def before_pixel_shuffle(weight: Tensor, bias: Tensor) -> Filters:
    """Filters that, followed by `pixel_shuffle`, equal a 4x4 transposed convolution of stride 2."""
    # Output row 2y + a takes input row y + d through tap a + 1 - 2d, and likewise for columns.
    taps = pad(weight, [1, 1, 1, 1]).unflatten(3, (3, 2)).unflatten(2, (3, 2)).flip(2, 4)
    return Filters(taps.permute(1, 3, 5, 0, 2, 4).flatten(0, 2), bias[:, None].expand(-1, 4).flatten())


def _channels_last(tensor: Tensor) -> Tensor:
    return convolution_input(tensor).permute(0, 2, 3, 1)


def _joined(tensors: list[Tensor], dim: int) -> Tensor:
    """Concatenates, and pads with zeros to a size that tensor cores take."""
    shape = list(tensors[0].shape)
    shape[dim] = -sum(one.shape[dim] for one in tensors) % _CHANNEL_MULTIPLE
    return torch.cat([*tensors, tensors[0].new_zeros(shape)], dim).contiguous()


def _convolved(piece: Tensor, weight: Tensor) -> Tensor:
    if missing := piece.shape[3] - weight.shape[3]:
        weight = pad(weight, [0, missing])
    return conv2d(piece.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)
