"""The correlation as two registered torch ops.

The layer and its two gradients are bilinear and each other's derivatives, so these two ops give
derivatives of any order.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from flowtrain.ops import dispatch, onnx_forms
from flowtrain.ops.dispatch import none_unless_needed
from flowtrain.ops.precision import convolution_input
from flowtrain.ops.tracing import hide_from_compiler


def _in_torch_func() -> bool:
    """torch.func needs to meet a Function before the dispatcher. Every other caller needs the op first."""
    return not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()


def correlate(first: Tensor, second: Tensor, *options: Any) -> Tensor:
    """Calls the op. No option may be left out."""
    if _in_torch_func():
        return _TransformableCorrelation.apply(convolution_input(first), convolution_input(second), *options)
    return _FORWARD(first, second, *options)


def _differentiate(*arguments: Any) -> tuple[Tensor, Tensor]:
    if _in_torch_func():
        return _Gradients.apply(*arguments)
    if torch.is_grad_enabled() or forward_ad._current_level >= 0:
        return _BACKWARD(*arguments)
    return _Gradients.forward(*arguments)  # the usual case, with nothing to record


def _below_autograd(*arguments: Any) -> Tensor:
    """The last argument is the dispatcher's keys. A fresh call of the op would count twice in a profile."""
    with torch._C._AutoDispatchBelowAutograd():
        return _FORWARD.redispatch(arguments[-1] & torch._C._after_autograd_keyset, *arguments[:-1])


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options, ctx.mean = inputs[2:5], inputs[6]


# No Function here has a `jvp`, so forward mode raises. Through `custom_op` it would silently give zero.
class _Correlation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        _save_inputs(ctx, arguments)
        return _below_autograd(*arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed = list(ctx.needs_input_grad[:2])
        gradients = _differentiate(grad, *ctx.saved_tensors, *ctx.options, needed, ctx.mean)
        return *none_unless_needed(gradients, needed), *[None] * (len(ctx.needs_input_grad) - 2)


class _TransformableCorrelation(torch.autograd.Function):
    """The same, in the style that torch.func needs. Its `apply` costs more than a coarse level's kernel."""

    generate_vmap_rule = True
    setup_context = staticmethod(_save_inputs)
    backward = staticmethod(_Correlation.backward)

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return _FORWARD(*arguments)


class _Gradients(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            return _BACKWARD(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.options, ctx.needed, ctx.mean = inputs[3:6], inputs[6], inputs[7]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Each upstream gradient takes the place of the input whose gradient it belongs to."""
        grad, first, second = ctx.saved_tensors
        for_first, for_second = none_unless_needed(upstream, ctx.needed)
        grad_of_grad = None
        for pair in ((for_first, second), (first, for_second)):
            if ctx.needs_input_grad[0] and all(tensor is not None for tensor in pair):
                term = correlate(*pair, *ctx.options, False, ctx.mean)
                grad_of_grad = term if grad_of_grad is None else grad_of_grad + term
        needed = [
            ctx.needs_input_grad[1] and for_second is not None,
            ctx.needs_input_grad[2] and for_first is not None,
        ]
        # An input that only fills a place here is not read.
        pair = first if for_first is None else for_first, second if for_second is None else for_second
        gradients = _differentiate(grad, *pair, *ctx.options, needed, ctx.mean)
        return grad_of_grad, *none_unless_needed(gradients, needed), *[None] * 5


def _record_forward(
    keys: Any,
    first: Tensor,
    second: Tensor,
    radius: list[int],
    dilation: list[int],
    backend: str,
    channels_last: bool = False,
    mean: bool = True,
) -> Tensor:
    """The dispatcher leaves out the last arguments where they have their defaults."""
    needs_gradient = torch.is_grad_enabled() and (first.requires_grad or second.requires_grad)
    run = _Correlation.apply if needs_gradient or forward_ad._current_level >= 0 else _below_autograd
    return run(first, second, radius, dilation, backend, channels_last, mean, keys)


def _record_backward(
    keys: Any,
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    radius: list[int],
    dilation: list[int],
    backend: str,
    needed: list[bool],
    mean: bool = True,
) -> tuple[Tensor, Tensor]:
    return _Gradients.apply(grad, first, second, radius, dilation, backend, needed, mean)


def _autocast(key: Any, keys: Any, first: Tensor, second: Tensor, *options: Any) -> Tensor:
    """As part of the op, this also serves a program that was saved without autocast."""
    first, second = convolution_input(first), convolution_input(second)
    with torch._C._ExcludeDispatchKeyGuard(torch.DispatchKeySet(key)):
        return _FORWARD.redispatch(keys.remove(key), first, second, *options)


_library = torch.library.Library("flowtrain", "DEF")


def _register(name: str, schema: str, kernel: Any, fake: Any, autograd: Any) -> Any:
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    hide_from_compiler(kernel)  # A compiled function that calls `backward` would trace into the backend.
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, autograd, "Autograd", with_keyset=True)
    torch.library.register_fake(f"flowtrain::{name}", fake, lib=_library)
    return getattr(torch.ops.flowtrain, name).default


# Saved programs call these. So an `int[2]` also takes one int, and a new argument comes last, with a default.
_SHARED = "Tensor first, Tensor second, int[2] radius, int[2] dilation, str backend"
_FORWARD = _register(
    "correlation",
    f"({_SHARED}, bool channels_last=False, bool mean=True) -> Tensor",
    dispatch.forward,
    dispatch.empty_volume,
    _record_forward,
)
_BACKWARD = _register(
    "correlation_backward",
    f"(Tensor grad, {_SHARED}, bool[] needed, bool mean=True) -> (Tensor, Tensor)",
    dispatch.backward,
    dispatch.empty_gradients,
    _record_backward,
)
for _device in ("CPU", "CUDA", "MPS", "XPU"):
    _key = getattr(torch.DispatchKey, f"Autocast{_device}")
    _library.impl("correlation", partial(_autocast, _key), _key.name, with_keyset=True)
onnx_forms.register(_library)
