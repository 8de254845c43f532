"""A dense block in one shared buffer, which is the route on a CPU.

Each 3x3 layer reads the buffer's filled end and writes in front of it. The finished buffer is the block's
result, and holds every layer's input and activation, so backward needs nothing else and recomputes nothing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, leaky_relu_

from flowtrain.ops import routes, winograd
from flowtrain.ops.convolution import empty_map, torch_gradients, winograd_can_read, winograd_gradients
from flowtrain.ops.dense_split import Filters
from flowtrain.ops.precision import convolution_input


def buffered_dense_block(inputs: Sequence[Tensor], layers: Sequence[Filters], slope: float) -> Tensor:
    """Equals x = cat(inputs), then x = cat([leaky_relu(conv(x)), x]) for each layer."""
    weights, biases = zip(*layers, strict=True)
    channels, size = sum(one.shape[1] for one in inputs), inputs[0][:, :1].shape
    if channels != weights[0].shape[1] or any(one[:, :1].shape != size for one in inputs):
        shapes = [tuple(one.shape) for one in inputs]
        raise RuntimeError(f"expected {weights[0].shape[1]} channels of one size, got {shapes}")
    return _DenseBlock.apply(len(inputs), slope, *map(convolution_input, (*inputs, *weights, *biases)))


class _DenseBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input_count: int, slope: float, *tensors: Tensor) -> Tensor:
        """`tensors` are the inputs, then each layer's weight, then each layer's bias."""
        middle = (input_count + len(tensors)) // 2
        inputs, weights, biases = tensors[:input_count], tensors[input_count:middle], tensors[middle:]
        layers = list(zip(weights, biases, strict=True))
        by_winograd = all(routes.uses_winograd(inputs[0], weight, bias) for weight, bias in layers)
        channels = [one.shape[1] for one in inputs]
        start = end = sum(len(weight) for weight in weights)
        buffer = empty_map(inputs[0], start + sum(channels), by_winograd or weights[0].stride(1) == 1)
        for one in inputs:
            buffer[:, end : end + one.shape[1]] = one
            end += one.shape[1]
        for weight, bias in layers:
            features, out = buffer[:, start:], buffer[:, start - len(weight) : start]
            if by_winograd:
                winograd.forward(features, weight, bias, 1, out, slope)
            else:
                out.copy_(leaky_relu_(conv2d(features, weight, bias, padding=1), slope))
            start -= len(weight)
        ctx.save_for_backward(buffer, *weights)
        ctx.slope, ctx.channels, ctx.by_winograd = slope, channels, by_winograd
        return buffer

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Where Winograd's kernel is not used, this is made of differentiable operators."""
        features, *weights = ctx.saved_tensors
        needs = ctx.needs_input_grad[2 + len(ctx.channels) :]
        by_winograd = ctx.by_winograd and winograd_can_read(grad)
        gradients = winograd_gradients if by_winograd else torch_gradients
        if by_winograd:
            grad = grad.clone(memory_format=torch.channels_last)  # Every layer adds to this one buffer.
        grad_weights, grad_biases = [], []
        for number, weight in reversed(list(enumerate(weights))):
            width, needed = len(weight), [True, needs[number], needs[len(weights) + number]]
            in_place = {"grad_input": grad[:, :width]} if by_winograd else {}
            grad_output = torch.ops.aten.leaky_relu_backward(
                grad[:, :width], features[:, :width], ctx.slope, True, **in_place
            )
            features = features[:, width:]
            grad, grad_weight, grad_bias = gradients(
                grad_output, features, weight, 1, needed, grad[:, width:]
            )
            grad_weights.append(grad_weight)
            grad_biases.append(grad_bias)
        return None, None, *grad.split(ctx.channels, 1), *grad_weights[::-1], *grad_biases[::-1]
