"""The 3x3 convolution that keeps a map's size, with its gradients by Winograd's method and by torch's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.profiler import record_function

from flowtrain.ops import winograd
from flowtrain.ops.compiler import can_build
from flowtrain.ops.tracing import is_ordinary_tensor, is_traced

_allows_winograd = True


@contextmanager
def allowing_winograd(is_allowed: bool) -> Iterator[None]:
    global _allows_winograd
    before, _allows_winograd = _allows_winograd, is_allowed
    try:
        yield
    finally:
        _allows_winograd = before


def winograd_is_enabled() -> bool:
    return _allows_winograd and can_build(winograd.library, "convolutions")


def prepare_convolution(device: torch.device, is_plain_float32: bool) -> str:
    """Compiles Winograd's kernel if it will be used. Returns "winograd" or "torch", for the run's record."""
    return "winograd" if device.type == "cpu" and is_plain_float32 and winograd_is_enabled() else "torch"


class WinogradConvolution(torch.autograd.Function):
    """Takes and returns float32 channels_last maps on a CPU."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.dilation = dilation
        out = empty_map(features, len(weight), channels_last=True)
        winograd.forward(features, weight, bias, dilation, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight = ctx.saved_tensors
        gradients = winograd_gradients if winograd_can_read(grad) else torch_gradients
        return *gradients(grad, features, weight, ctx.dilation, ctx.needs_input_grad[:3]), None


def winograd_can_read(grad: Tensor) -> bool:
    """The kernel cannot serve a backward pass that is itself differentiated, batched or compiled."""
    is_recorded = torch.is_grad_enabled() or torch.compiler.is_compiling() or is_traced()
    return not is_recorded and is_ordinary_tensor(grad)


def torch_gradients(
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    dilation: int,
    needed: Sequence[bool],
    add_to: Tensor | None = None,
) -> tuple[Any, Any, Any]:
    """The `needed` gradients of the input, the weight and the bias. The input's includes `add_to`."""
    steps = [dilation] * 2
    grad_input, grad_weight, grad_bias = torch.ops.aten.convolution_backward(
        grad, features, weight, [len(weight)], [1, 1], steps, steps, False, [0, 0], 1, list(needed)
    )
    return grad_input if add_to is None else grad_input.add_(add_to), grad_weight, grad_bias


def winograd_gradients(
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    dilation: int,
    needed: Sequence[bool],
    add_to: Tensor | None = None,
) -> tuple[Any, Any, Any]:
    """The same as `torch_gradients`, but the input's gradient is added to `add_to` in place."""
    # A saved-tensor hook may have changed the features' layout.
    grad, features = _channels_last(grad), _channels_last(features)
    grad_input = add_to
    with record_function("flowtrain::convolution_backward"), torch.autocast("cpu", enabled=False):
        if needed[0]:
            if grad_input is None:
                grad_input = empty_map(features, features.shape[1], channels_last=True)
            winograd.input_gradient(grad, weight, dilation, grad_input, adds=add_to is not None)
        grad_weight = winograd.weight_gradient(grad, features, dilation) if needed[1] else None
        return grad_input, grad_weight, grad.sum((0, 2, 3)) if needed[2] else None


def empty_map(like: Tensor, channels: int, channels_last: bool) -> Tensor:
    """An uninitialised (B, channels, H, W) tensor with the batch, size, type and device of `like`."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    shape = like.shape[0], channels, *like.shape[2:]
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def _channels_last(features: Tensor) -> Tensor:
    """A slice of a channels_last buffer already suits the kernel, and is not copied."""
    return features if features.stride(1) == 1 else features.contiguous(memory_format=torch.channels_last)
