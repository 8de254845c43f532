"""The correlation below autograd: check the arguments, allocate the outputs, and call a backend."""

import torch
from torch import Tensor

from flowtrain.ops.backends import BACKENDS, IMPLEMENTATIONS, prepare_backend
from flowtrain.ops.search import Search
from flowtrain.ops.sources import ELEMENT_TYPES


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


def empty_volume(
    first: Tensor, second: Tensor, radius: int, dilation: int, backend: str, channels_last: bool = False
) -> Tensor:
    _check_arguments(first, second, radius, dilation, backend)
    return _empty(first, _volume_shape(first, radius), channels_last)


def empty_gradients(
    grad: Tensor, first: Tensor, second: Tensor, radius: int, dilation: int, backend: str, needed: list[bool]
) -> tuple[Tensor, ...]:
    """Each gradient has its input's layout. An op cannot return None, so an unneeded one is empty."""
    _check_arguments(first, second, radius, dilation, backend)
    actual = tuple(grad.shape), grad.dtype, grad.device
    expected = _volume_shape(first, radius), first.dtype, first.device
    if actual != expected:
        raise ValueError(f"correlation's backward needs a gradient like the result, {expected}, not {actual}")
    return tuple(
        _empty(tensor, tensor.shape, tensor.stride(1) == 1) if wanted else tensor.new_empty(0)
        for tensor, wanted in zip((first, second), needed, strict=True)
    )


def none_unless_needed(gradients: tuple[Tensor, ...], needed: list[bool]) -> list[Tensor | None]:
    return [gradient if wanted else None for gradient, wanted in zip(gradients, needed, strict=True)]


def _search(first: Tensor, radius: int, dilation: int) -> Search:
    """Past the image's size every shift but zero lands outside, and a larger step could only overflow."""
    return Search((radius, radius), (min(dilation, first.shape[2]), min(dilation, first.shape[3])))


def forward(
    first: Tensor, second: Tensor, radius: int, dilation: int, backend: str, channels_last: bool = False
) -> Tensor:
    out = empty_volume(first, second, radius, dilation, backend, channels_last)
    implementation = IMPLEMENTATIONS[prepare_backend(backend, first.device)]
    if out.numel():
        implementation.forward(first, second, out, _search(first, radius, dilation))
    return out


def backward(
    grad: Tensor, first: Tensor, second: Tensor, radius: int, dilation: int, backend: str, needed: list[bool]
) -> tuple[Tensor, ...]:
    gradients = empty_gradients(grad, first, second, radius, dilation, backend, needed)
    implementation = IMPLEMENTATIONS[prepare_backend(backend, first.device)]
    if first.numel() and any(needed):
        search = _search(first, radius, dilation)
        implementation.backward(grad, first, second, *none_unless_needed(gradients, needed), search)
    return gradients
