"""The correlation layer as a registered torch op."""

from typing import Any

import torch
from torch import Tensor

from flowtrain.ops.backends import BACKENDS, IMPLEMENTATIONS, prepare_backend


def correlation(
    first: Tensor, second: Tensor, radius: int = 4, dilation: int = 1, backend: str = "auto"
) -> Tensor:
    """The cost volume of two (B, C, H, W) tensors, as (B, (2 * radius + 1) ** 2, H, W).

    Channel (dy + radius) * (2 * radius + 1) + (dx + radius) is the mean over C of
    first[y, x] * second[y + dy * dilation, x + dx * dilation], with zero outside the image.
    `backend` is "cuda", "cpu", "reference", or "auto" for the tensors' own device.
    """
    _check_arguments(first, second, radius, dilation, backend)
    if first.dtype in (torch.float16, torch.bfloat16):
        return correlation(first.float(), second.float(), radius, dilation, backend).to(first.dtype)
    return _ReverseModeOnly.apply(first, second, radius, dilation, backend)


def _check_arguments(first: Tensor, second: Tensor, radius: int, dilation: int, backend: str) -> None:
    if first.dim() != 4 or first.shape != second.shape or first.shape[1] == 0:
        raise ValueError(
            "correlation needs two (B, C, H, W) tensors of one shape with C > 0, "
            f"not {tuple(first.shape)} and {tuple(second.shape)}"
        )
    if first.dtype != second.dtype or not first.is_floating_point():
        raise ValueError(f"correlation needs one floating-point type, not {first.dtype} and {second.dtype}")
    if first.device != second.device:
        raise ValueError(f"correlation needs one device, not {first.device} and {second.device}")
    if radius < 0 or dilation < 1:
        raise ValueError(f"correlation needs radius >= 0 and dilation >= 1, not {radius} and {dilation}")
    if backend not in BACKENDS:
        raise ValueError(f"correlation's backend must be one of {', '.join(BACKENDS)}, not {backend!r}")


def _empty_volume(first: Tensor, second: Tensor, radius: int, dilation: int, backend: str) -> Tensor:
    batch, _, height, width = first.shape
    return first.new_empty(batch, (2 * radius + 1) ** 2, height, width)


def _empty_gradients(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    radius: int,
    dilation: int,
    backend: str,
    needed: list[bool],
) -> tuple[Tensor, Tensor]:
    """An op cannot return None, so a gradient that is not needed has no elements."""
    return first.new_empty(first.shape if needed[0] else 0), first.new_empty(first.shape if needed[1] else 0)


@torch.library.custom_op("flowtrain::correlation", mutates_args=())
def _forward(first: Tensor, second: Tensor, radius: int, dilation: int, backend: str) -> Tensor:
    # The kernels trust their arguments, and torch.ops reaches this without the wrapper.
    _check_arguments(first, second, radius, dilation, backend)
    implementation = IMPLEMENTATIONS[prepare_backend(backend, first.device)]
    out = _empty_volume(first, second, radius, dilation, backend)
    if out.numel():
        implementation.forward(first, second, out, radius, dilation)
    return out


@torch.library.custom_op("flowtrain::correlation_backward", mutates_args=())
def _backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    radius: int,
    dilation: int,
    backend: str,
    needed: list[bool],
) -> tuple[Tensor, Tensor]:
    implementation = IMPLEMENTATIONS[prepare_backend(backend, first.device)]
    gradients = _empty_gradients(grad, first, second, radius, dilation, backend, needed)
    if first.numel():
        implementation.backward(grad, first, second, *_only(gradients, needed), radius, dilation)
    return gradients


def _only(gradients: tuple[Tensor, Tensor], needed: list[bool]) -> list[Tensor | None]:
    return [gradient if wanted else None for gradient, wanted in zip(gradients, needed, strict=True)]


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needed = list(ctx.needs_input_grad[:2])
    return *_only(_backward(grad, *ctx.saved_tensors, *ctx.options, needed), needed), None, None, None


_forward.register_fake(_empty_volume)
_backward.register_fake(_empty_gradients)
_forward.register_autograd(_differentiate, setup_context=_save_inputs)


class _ReverseModeOnly(torch.autograd.Function):
    """Forward-mode differentiation of a bare custom op silently gives zero. Through this it raises."""

    @staticmethod
    def forward(first: Tensor, second: Tensor, radius: int, dilation: int, backend: str) -> Tensor:
        return _forward(first, second, radius, dilation, backend)

    setup_context = staticmethod(_save_inputs)
    backward = staticmethod(_differentiate)
