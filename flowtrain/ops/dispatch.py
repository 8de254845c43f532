"""The correlation below autograd: check the arguments, allocate the outputs, and call a backend."""

import torch
from torch import Tensor

from flowtrain.ops.backends import BACKENDS, IMPLEMENTATIONS, prepare_backend
from flowtrain.ops.search import Search
from flowtrain.ops.sources import ELEMENT_TYPES


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"correlation's backend must be one of {', '.join(BACKENDS)}, not {backend!r}")


def _volume_shape(
    first: Tensor, second: Tensor, radius: list[int], dilation: list[int], backend: str
) -> tuple[int, ...]:
    """Also checks all that a kernel relies on, since a saved program calls the op directly."""
    shape, dtype = first.shape, first.dtype
    if len(shape) != 4 or shape != second.shape or shape[1] == 0:
        raise ValueError(
            "correlation needs two (B, C, H, W) tensors of one shape with C > 0, "
            f"not {tuple(shape)} and {tuple(second.shape)}"
        )
    if dtype != second.dtype or dtype not in ELEMENT_TYPES:
        raise ValueError(
            f"correlation needs one floating-point type of 16 to 64 bits, not {dtype} and {second.dtype}"
        )
    if first.device != second.device:
        raise ValueError(f"correlation needs one device, not {first.device} and {second.device}")
    rows, columns = radius
    if rows < 0 or columns < 0 or dilation[0] < 1 or dilation[1] < 1:
        raise ValueError(f"correlation needs radius >= 0 and dilation >= 1, not {radius} and {dilation}")
    check_backend(backend)
    return shape[0], (2 * rows + 1) * (2 * columns + 1), shape[2], shape[3]


def _layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def empty_volume(
    first: Tensor,
    second: Tensor,
    radius: list[int],
    dilation: list[int],
    backend: str,
    channels_last: bool = False,
    mean: bool = True,
) -> Tensor:
    shape = _volume_shape(first, second, radius, dilation, backend)
    return torch.empty(*shape, dtype=first.dtype, device=first.device, memory_format=_layout(channels_last))


def empty_gradients(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    radius: list[int],
    dilation: list[int],
    backend: str,
    needed: list[bool],
    mean: bool = True,
) -> tuple[Tensor, Tensor]:
    actual = tuple(grad.shape), grad.dtype, grad.device
    expected = _volume_shape(first, second, radius, dilation, backend), first.dtype, first.device
    if actual != expected:
        raise ValueError(f"correlation's backward needs a gradient like the result, {expected}, not {actual}")
    return _empty_gradient(first, needed[0]), _empty_gradient(second, needed[1])


def _empty_gradient(tensor: Tensor, is_needed: bool) -> Tensor:
    """A gradient has its input's layout. An op cannot return None, so an unneeded one is empty."""
    if not is_needed:
        return tensor.new_empty(0)
    return torch.empty_like(tensor, memory_format=_layout(tensor.stride(1) == 1))


def none_unless_needed(gradients: tuple[Tensor, ...], needed: list[bool]) -> tuple[Tensor | None, ...]:
    return gradients[0] if needed[0] else None, gradients[1] if needed[1] else None


def _search(first: Tensor, radius: list[int], dilation: list[int], mean: bool) -> Search:
    _, _, height, width = first.shape
    return Search((radius[0], radius[1]), (dilation[0], dilation[1]), mean).with_least_dilation(height, width)


def forward(
    first: Tensor,
    second: Tensor,
    radius: list[int],
    dilation: list[int],
    backend: str,
    channels_last: bool = False,
    mean: bool = True,
) -> Tensor:
    out = empty_volume(first, second, radius, dilation, backend, channels_last)
    implementation = IMPLEMENTATIONS[prepare_backend(backend, first.device)]
    if out.numel():
        implementation.forward(first, second, out, _search(first, radius, dilation, mean))
    return out


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    radius: list[int],
    dilation: list[int],
    backend: str,
    needed: list[bool],
    mean: bool = True,
) -> tuple[Tensor, Tensor]:
    gradients = empty_gradients(grad, first, second, radius, dilation, backend, needed)
    implementation = IMPLEMENTATIONS[prepare_backend(backend, first.device)]
    if first.numel() and any(needed):
        search = _search(first, radius, dilation, mean)
        implementation.backward(grad, first, second, *none_unless_needed(gradients, needed), search)
    return gradients
