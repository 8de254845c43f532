"""The correlation in plain PyTorch: the definition that the kernels are tested against."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad


def _windows(padded: Tensor, radius: int, dilation: int) -> Iterator[Tensor]:
    """A view of `padded` for each shift, in the order of the output's channels."""
    span = 2 * radius * dilation
    height, width = padded.shape[2] - span, padded.shape[3] - span
    for top in range(0, span + 1, dilation):
        for left in range(0, span + 1, dilation):
            yield padded[:, :, top : top + height, left : left + width]


def cost_volume(first: Tensor, second: Tensor, radius: int, dilation: int) -> Tensor:
    """The slice loop, differentiable by autograd."""
    padded = pad(second, [radius * dilation] * 4)
    return torch.stack([(first * window).mean(1) for window in _windows(padded, radius, dilation)], 1)


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def forward(first: Tensor, second: Tensor, out: Tensor, radius: int, dilation: int) -> None:
    out.copy_(cost_volume(_widen(first), _widen(second), radius, dilation))


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    radius: int,
    dilation: int,
) -> None:
    grad, first, second = map(_widen, (grad, first, second))
    _, channels, height, width = first.shape
    reach = radius * dilation
    weights = (grad / channels).split(1, dim=1)
    padded = pad(second, [reach] * 4)
    if grad_first is not None:
        total = torch.zeros_like(first)
        for weight, window in zip(weights, _windows(padded, radius, dilation), strict=True):
            total.addcmul_(weight, window)
        grad_first.copy_(total)
    if grad_second is not None:
        total = torch.zeros_like(padded)
        for weight, window in zip(weights, _windows(total, radius, dilation), strict=True):
            window.addcmul_(weight, first)
        grad_second.copy_(total[:, :, reach : reach + height, reach : reach + width])
