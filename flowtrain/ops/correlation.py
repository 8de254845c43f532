"""The correlation layer as two registered torch ops.

The layer and its two gradients are bilinear and each other's derivatives, so these two ops give
derivatives of any order.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from flowtrain.ops import dispatch
from flowtrain.ops.dispatch import none_unless_needed
from flowtrain.ops.precision import convolution_input, is_autocast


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
    if is_autocast(first):
        first, second = convolution_input(first), convolution_input(second)
    return _correlate(first, second, radius, dilation, backend, channels_last)


def _in_torch_func() -> bool:
    """torch.func needs to meet a Function before the dispatcher. Every other caller needs the op first."""
    return not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()


def _correlate(*arguments: Any) -> Tensor:
    run = _TransformableCorrelation.apply if _in_torch_func() else torch.ops.flowtrain.correlation.default
    return run(*arguments)


def _differentiate(*arguments: Any) -> tuple[Tensor, Tensor]:
    if _in_torch_func():
        return _Gradients.apply(*arguments)
    if torch.is_grad_enabled() or forward_ad._current_level >= 0:
        return torch.ops.flowtrain.correlation_backward.default(*arguments)
    return _Gradients.forward(*arguments)  # the usual case, with nothing to record


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:5]


# No Function here has a `jvp`, so forward mode raises. Through `custom_op` it would silently give zero.
class _Correlation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        _save_inputs(ctx, arguments)
        # A fresh call of the op would be counted a second time in a profile.
        keys = arguments[-1] & torch._C._after_autograd_keyset
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.flowtrain.correlation.default.redispatch(keys, *arguments[:-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed = list(ctx.needs_input_grad[:2])
        gradients = _differentiate(grad, *ctx.saved_tensors, *ctx.options, needed)
        return *none_unless_needed(gradients, needed), *[None] * (len(ctx.needs_input_grad) - 2)


class _TransformableCorrelation(torch.autograd.Function):
    """The same, in the style that torch.func needs. Its `apply` costs more than a coarse level's kernel."""

    generate_vmap_rule = True
    setup_context = staticmethod(_save_inputs)
    backward = staticmethod(_Correlation.backward)

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.flowtrain.correlation.default(*arguments)


class _Gradients(torch.autograd.Function):
    generate_vmap_rule = True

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
        for_first, for_second = none_unless_needed(upstream, ctx.needed)
        grad_of_grad = None
        for pair in ((for_first, second), (first, for_second)):
            if ctx.needs_input_grad[0] and all(tensor is not None for tensor in pair):
                term = _correlate(*pair, *ctx.options)
                grad_of_grad = term if grad_of_grad is None else grad_of_grad + term
        needed = [
            ctx.needs_input_grad[1] and for_second is not None,
            ctx.needs_input_grad[2] and for_first is not None,
        ]
        # An input that only fills a place here is not read.
        pair = first if for_first is None else for_first, second if for_second is None else for_second
        gradients = _differentiate(grad, *pair, *ctx.options, needed)
        return grad_of_grad, *none_unless_needed(gradients, needed), None, None, None, None


_library = torch.library.Library("flowtrain", "DEF")


def _register(name: str, schema: str, kernel: Any, fake: Any, autograd: Any) -> None:
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    # Without `disable`, a compiled function that calls `backward` would trace into the backend.
    _library.impl(name, torch.compiler.disable(kernel), "CompositeExplicitAutograd")
    _library.impl(name, autograd, "Autograd", with_keyset=True)
    torch.library.register_fake(f"flowtrain::{name}", fake, lib=_library)


_SHARED = "Tensor first, Tensor second, SymInt radius, SymInt dilation, str backend"
_register(
    "correlation",
    f"({_SHARED}, bool channels_last=False) -> Tensor",
    dispatch.forward,
    dispatch.empty_volume,
    lambda keys, *arguments: _Correlation.apply(*arguments, keys),
)
_register(
    "correlation_backward",
    f"(Tensor grad, {_SHARED}, bool[] needed) -> (Tensor, Tensor)",
    dispatch.backward,
    dispatch.empty_gradients,
    lambda _, *arguments: _Gradients.apply(*arguments),
)
