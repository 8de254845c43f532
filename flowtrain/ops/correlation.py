"""The correlation layer as two registered torch ops.

The layer and its two gradients are bilinear and each other's derivatives, so these two ops give
derivatives of any order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from flowtrain.ops.backends import BACKENDS, IMPLEMENTATIONS, prepare_backend
from flowtrain.ops.sources import ELEMENT_TYPES


def correlation(
    first: Tensor,
    second: Tensor,
    radius: int = 4,
    dilation: int = 1,
    backend: str = "auto",
    *,
    channels_last: bool = False,
) -> Tensor:
    """The cost volume of two (B, C, H, W) tensors, as (B, (2 * radius + 1) ** 2, H, W).

    Channel (dy + radius) * (2 * radius + 1) + (dx + radius) is the mean over C of
    first[y, x] * second[y + dy * dilation, x + dx * dilation], with zero outside the image.
    `backend` is "cuda", "cpu", "reference", or "auto" for the tensors' own device.
    The inputs may have any strides. The result is contiguous unless `channels_last` is set.
    """
    kind = first.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        first, second = _autocast(first, kind), _autocast(second, kind)
    return _entry()(first, second, radius, dilation, backend, channels_last)


def _entry() -> Callable[..., Tensor]:
    """The compiler needs the bare op. Eager code goes to a Function at once, which saves a dispatch."""
    if torch.compiler.is_compiling():
        return torch.ops.flowtrain.correlation
    return (_TransformableCorrelation if torch._C._are_functorch_transforms_active() else _Correlation).apply


def _autocast(tensor: Tensor, kind: str) -> Tensor:
    """The rule of a convolution. torch's `register_autocast` would fix one type for all regions."""
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(kind)) if is_eligible else tensor


def _check_arguments(first: Tensor, second: Tensor, radius: int, dilation: int, backend: str) -> None:
    if first.dim() != 4 or first.shape != second.shape or first.shape[1] == 0:
        raise ValueError(
            "correlation needs two (B, C, H, W) tensors of one shape with C > 0, "
            f"not {tuple(first.shape)} and {tuple(second.shape)}"
        )
    if first.dtype != second.dtype or first.dtype not in ELEMENT_TYPES:
        raise ValueError(
            "correlation needs one floating-point type of 16 to 64 bits, "
            f"not {first.dtype} and {second.dtype}"
        )
    if first.device != second.device:
        raise ValueError(f"correlation needs one device, not {first.device} and {second.device}")
    if radius < 0 or dilation < 1:
        raise ValueError(f"correlation needs radius >= 0 and dilation >= 1, not {radius} and {dilation}")
    if backend not in BACKENDS:
        raise ValueError(f"correlation's backend must be one of {', '.join(BACKENDS)}, not {backend!r}")


def _volume_shape(first: Tensor, radius: int) -> tuple[int, ...]:
    batch, _, height, width = first.shape
    return batch, (2 * radius + 1) ** 2, height, width


def _empty(like: Tensor, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def _empty_volume(
    first: Tensor, second: Tensor, radius: int, dilation: int, backend: str, channels_last: bool = False
) -> Tensor:
    _check_arguments(first, second, radius, dilation, backend)
    return _empty(first, _volume_shape(first, radius), channels_last)


def _empty_gradients(
    grad: Tensor, first: Tensor, second: Tensor, radius: int, dilation: int, backend: str, needed: list[bool]
) -> tuple[Tensor, ...]:
    """Each in its input's layout. An op cannot return None, so one that is not needed has no elements."""
    _check_arguments(first, second, radius, dilation, backend)
    given = tuple(grad.shape), grad.dtype, grad.device
    due = _volume_shape(first, radius), first.dtype, first.device
    if given != due:
        raise ValueError(f"correlation's backward needs a gradient like the result, {due}, not {given}")
    return tuple(
        _empty(tensor, tensor.shape, tensor.stride(1) == 1) if wanted else tensor.new_empty(0)
        for tensor, wanted in zip((first, second), needed, strict=True)
    )


def _only(gradients: tuple[Tensor, ...], needed: list[bool]) -> list[Tensor | None]:
    return [gradient if wanted else None for gradient, wanted in zip(gradients, needed, strict=True)]


def _useful_dilation(first: Tensor, dilation: int) -> int:
    """Past the image's size every shift but zero lands outside, and a larger step could only overflow."""
    return min(dilation, max(first.shape[2:]))


def _forward(
    first: Tensor, second: Tensor, radius: int, dilation: int, backend: str, channels_last: bool = False
) -> Tensor:
    out = _empty_volume(first, second, radius, dilation, backend, channels_last)
    implementation = IMPLEMENTATIONS[prepare_backend(backend, first.device)]
    if out.numel():
        implementation.forward(first, second, out, radius, _useful_dilation(first, dilation))
    return out


def _backward(
    grad: Tensor, first: Tensor, second: Tensor, radius: int, dilation: int, backend: str, needed: list[bool]
) -> tuple[Tensor, ...]:
    gradients = _empty_gradients(grad, first, second, radius, dilation, backend, needed)
    implementation = IMPLEMENTATIONS[prepare_backend(backend, first.device)]
    if first.numel() and any(needed):
        dilation = _useful_dilation(first, dilation)
        implementation.backward(grad, first, second, *_only(gradients, needed), radius, dilation)
    return gradients


def _run_forward(*arguments: Any) -> Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.flowtrain.correlation.default(*arguments)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:5]


# No Function here has a `jvp`, so forward mode raises. Through `custom_op` it would silently give zero.
class _Correlation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        _save_inputs(ctx, arguments)
        return _run_forward(*arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed = list(ctx.needs_input_grad[:2])
        is_differentiated = torch.is_grad_enabled() or forward_ad._current_level >= 0
        run = _Gradients.apply if is_differentiated else _Gradients.forward
        return *_only(run(grad, *ctx.saved_tensors, *ctx.options, needed), needed), None, None, None, None


class _TransformableCorrelation(torch.autograd.Function):
    """In the style that torch.func needs, whose `apply` costs more than a coarse level's kernel."""

    forward = staticmethod(_run_forward)
    setup_context = staticmethod(_save_inputs)
    backward = staticmethod(_Correlation.backward)


class _Gradients(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.flowtrain.correlation_backward.default(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.options, ctx.needed = inputs[3:6], inputs[6]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Each upstream gradient takes the place of the input whose gradient it belongs to."""
        grad, first, second = ctx.saved_tensors
        for_first, for_second = _only(upstream, ctx.needed)
        of_grad = None
        for pair in ((for_first, second), (first, for_second)):
            if ctx.needs_input_grad[0] and all(tensor is not None for tensor in pair):
                term = _entry()(*pair, *ctx.options)
                of_grad = term if of_grad is None else of_grad + term
        needed = [
            ctx.needs_input_grad[1] and for_second is not None,
            ctx.needs_input_grad[2] and for_first is not None,
        ]
        # An input that only fills a place here is not read.
        pair = first if for_first is None else for_first, second if for_second is None else for_second
        gradients = _Gradients.apply(grad, *pair, *ctx.options, needed)
        return of_grad, *_only(gradients, needed), None, None, None, None


_library = torch.library.Library("flowtrain", "DEF")


def _register(name: str, schema: str, kernel: Any, fake: Any, function: Any) -> None:
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, function.apply, "Autograd")
    torch.library.register_fake(f"flowtrain::{name}", fake, lib=_library)


_SHARED = "Tensor first, Tensor second, SymInt radius, SymInt dilation, str backend"
_register(
    "correlation", f"({_SHARED}, bool channels_last=False) -> Tensor", _forward, _empty_volume, _Correlation
)
_register(
    "correlation_backward",
    f"(Tensor grad, {_SHARED}, bool[] needed) -> (Tensor, Tensor)",
    _backward,
    _empty_gradients,
    _Gradients,
)
