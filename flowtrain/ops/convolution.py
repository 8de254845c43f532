"""The 3x3 convolution that keeps a map's size: by Winograd's method where that is faster, else by torch."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.functional import conv2d, leaky_relu_
from torch.profiler import record_function

from flowtrain.errors import FlowtrainError
from flowtrain.ops import winograd
from flowtrain.ops.compiler import has_working_compiler
from flowtrain.ops.precision import is_autocast

_FEWEST_PIXELS = 512  # in a batch; below, transforming the weights costs more than it saves
_FEWEST_INPUTS = 8
_allows_winograd = True


@contextmanager
def allowing_winograd(is_allowed: bool) -> Iterator[None]:
    global _allows_winograd
    before, _allows_winograd = _allows_winograd, is_allowed
    try:
        yield
    finally:
        _allows_winograd = before


def is_traced() -> bool:
    """By an exporter or by torch.func, or in forward mode. All these need torch's own operators."""
    if torch.compiler.is_compiling():
        return torch.compiler._is_exporting_flag  # older releases' is_exporting() is true when compiling
    return (
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def suits_winograd(like: Tensor, weight: Tensor, bias: Tensor | None = None, dilation: int = 1) -> bool:
    """`like` has the input's batch, size, type and device."""
    if torch.compiler.is_compiling() or not (_allows_winograd and like.is_cpu and weight.is_cpu):
        return False
    if bias is not None and (bias.shape, bias.dtype, bias.device) != (
        weight.shape[:1],
        weight.dtype,
        weight.device,
    ):
        return False
    is_plain = _is_plain(like) and like.dim() == 4 and like.dtype == weight.dtype == torch.float32
    if not is_plain or is_autocast(like) or is_traced() or weight.shape[1] < _FEWEST_INPUTS:
        return False
    pixels = like.shape[0] * like.shape[2] * like.shape[3]
    fills_its_tiles = 8 * winograd.tile_count(like, dilation) <= pixels
    return pixels >= _FEWEST_PIXELS and fills_its_tiles and _can_compile()


def prepare_convolution(device: torch.device, is_plain_float32: bool = True) -> str:
    """Compile Winograd's kernel if it is to be used, and name what convolves."""
    return (
        "winograd"
        if device.type == "cpu" and _allows_winograd and is_plain_float32 and _can_compile()
        else "torch"
    )


@cache
def _can_compile() -> bool:
    """Without a working compiler, torch convolves. With one, a fault in our source is an error."""
    try:
        winograd.library()
    except FlowtrainError:
        if has_working_compiler():
            raise
        warnings.warn("using torch's slower convolutions: there is no working C++ compiler", stacklevel=2)
        return False
    return True


def convolve(features: Tensor, weight: Tensor, bias: Tensor | None, dilation: int = 1) -> Tensor:
    if not suits_winograd(features, weight, bias, dilation) or features.shape[1] != weight.shape[1]:
        return conv2d(features, weight, bias, padding=dilation, dilation=dilation)
    return _Winograd.apply(_side_by_side(features), weight, bias, dilation)


def activate_into(
    out: Tensor, features: Tensor, weight: Tensor, bias: Tensor, slope: float, fast: bool
) -> None:
    """leaky_relu(conv(features)), unseen by autograd. `fast` is the answer of `suits_winograd`."""
    if fast:
        with record_function("flowtrain::convolution"):
            winograd.forward(features, weight, bias, 1, out, slope)
    else:
        out.copy_(leaky_relu_(conv2d(features, weight, bias, padding=1), slope))


def gradients(
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    dilation: int,
    needed: Sequence[bool],
    fast: bool,
    add_to: Tensor | None = None,
) -> tuple[Any, Any, Any]:
    """Of the input, the weight and the bias. The input's includes `add_to`, which `fast` overwrites."""
    if not fast:
        steps = [dilation] * 2
        of_input, of_weight, of_bias = torch.ops.aten.convolution_backward(
            grad, features, weight, [len(weight)], [1, 1], steps, steps, False, [0, 0], 1, list(needed)
        )
        return of_input if add_to is None else of_input.add_(add_to), of_weight, of_bias
    grad, of_input = _side_by_side(grad), add_to
    with record_function("flowtrain::convolution_backward"), torch.autocast("cpu", enabled=False):
        if needed[0]:
            of_input = empty_map(features, features.shape[1]) if add_to is None else add_to
            winograd.input_gradient(grad, weight, dilation, of_input, adds=add_to is not None)
        of_weight = winograd.weight_gradient(grad, features, dilation) if needed[1] else None
        return of_input, of_weight, grad.sum((0, 2, 3)) if needed[2] else None


def may_stay_fast(grad: Tensor) -> bool:
    """In backward. Not if it is itself differentiated, batched or compiled."""
    return not (torch.is_grad_enabled() or torch.compiler.is_compiling() or is_traced()) and _is_plain(grad)


def _is_plain(tensor: Tensor) -> bool:
    """The kernel reads its memory directly, unseen by a subclass or by a mode such as a FLOP counter."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor(tensor)
    return type(tensor) is Tensor and not is_batched and not torch._C._len_torch_dispatch_stack()


def empty_map(like: Tensor, channels: int, channels_last: bool = True) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    shape = like.shape[0], channels, *like.shape[2:]
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def _side_by_side(features: Tensor) -> Tensor:
    return features if features.stride(1) == 1 else features.contiguous(memory_format=torch.channels_last)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.dilation, out = dilation, empty_map(features, len(weight))
        with record_function("flowtrain::convolution"):
            winograd.forward(features, weight, bias, dilation, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight = ctx.saved_tensors
        if fast := may_stay_fast(grad):
            features = _side_by_side(features)  # a saved-tensor hook may have changed its layout
        return *gradients(grad, features, weight, ctx.dilation, ctx.needs_input_grad[:3], fast), None
