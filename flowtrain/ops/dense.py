"""A dense block in one buffer.

Each 3x3 layer reads the buffer's filled end and writes in front of it. The finished buffer is the block's
result, and holds every layer's input and activation, so backward needs nothing else and recomputes nothing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowtrain.ops.convolution import activate_into, empty_map, gradients, may_stay_fast, suits_winograd
from flowtrain.ops.precision import convolution_input


def dense_block(
    inputs: Sequence[Tensor], weights: Sequence[Tensor], biases: Sequence[Tensor], slope: float
) -> Tensor:
    """Equals x = cat(inputs), then x = cat([leaky_relu(conv(x)), x]) for each layer."""
    channels, size = sum(one.shape[1] for one in inputs), inputs[0][:, :1].shape
    if channels != weights[0].shape[1] or any(one[:, :1].shape != size for one in inputs):
        shapes = [tuple(one.shape) for one in inputs]
        raise RuntimeError(f"expected {weights[0].shape[1]} channels of one size, got {shapes}")
    return _DenseBlock.apply(len(inputs), slope, *map(convolution_input, (*inputs, *weights, *biases)))


class _DenseBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, count: int, slope: float, *tensors: Tensor) -> Tensor:
        middle = (count + len(tensors)) // 2
        inputs, weights, biases = tensors[:count], tensors[count:middle], tensors[middle:]
        fast = all(suits_winograd(inputs[0], *layer) for layer in zip(weights, biases, strict=True))
        channels = [one.shape[1] for one in inputs]
        start = end = sum(len(weight) for weight in weights)
        buffer = empty_map(inputs[0], start + sum(channels), fast or weights[0].stride(1) == 1)
        for one in inputs:
            buffer[:, end : end + one.shape[1]] = one
            end += one.shape[1]
        for weight, bias in zip(weights, biases, strict=True):
            activate_into(
                buffer[:, start - len(weight) : start], buffer[:, start:], weight, bias, slope, fast
            )
            start -= len(weight)
        ctx.save_for_backward(buffer, *weights)
        ctx.slope, ctx.channels, ctx.fast = slope, channels, fast
        return buffer

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Unless it is `fast`, this is made of differentiable operators."""
        features, *weights = ctx.saved_tensors
        needs = ctx.needs_input_grad[2 + len(ctx.channels) :]
        if fast := ctx.fast and may_stay_fast(grad) and features.stride(1) == 1:
            grad = grad.clone(memory_format=torch.channels_last)  # one buffer, which every layer adds to
        of_weights, of_biases = [], []
        for number, weight in reversed(list(enumerate(weights))):
            width, needed = len(weight), [True, needs[number], needs[len(weights) + number]]
            in_place = {"grad_input": grad[:, :width]} if fast else {}
            of_own = torch.ops.aten.leaky_relu_backward(
                grad[:, :width], features[:, :width], ctx.slope, True, **in_place
            )
            features = features[:, width:]
            grad, of_weight, of_bias = gradients(of_own, features, weight, 1, needed, fast, grad[:, width:])
            of_weights.append(of_weight)
            of_biases.append(of_bias)
        return None, None, *grad.split(ctx.channels, 1), *of_weights[::-1], *of_biases[::-1]
