"""The correlation in plain PyTorch: the definition that the kernels are tested against."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from flowtrain.ops.search import Pair, Search, as_pair


def _reach(search: Search) -> Pair:
    return search.radius[0] * search.dilation[0], search.radius[1] * search.dilation[1]


def _padded(tensor: Tensor, search: Search) -> Tensor:
    rows, columns = _reach(search)
    return pad(tensor, [columns, columns, rows, rows])


def _windows(padded: Tensor, search: Search) -> Iterator[Tensor]:
    """A view of `padded` for each shift, in the order of the output's channels."""
    rows, columns = _reach(search)
    height, width = padded.shape[2] - 2 * rows, padded.shape[3] - 2 * columns
    for top in range(0, 2 * rows + 1, search.dilation[0]):
        for left in range(0, 2 * columns + 1, search.dilation[1]):
            yield padded[:, :, top : top + height, left : left + width]


def cost_volume(
    first: Tensor, second: Tensor, radius: int | Pair, dilation: int | Pair, mean: bool = True
) -> Tensor:
    """The slice loop, differentiable by autograd."""
    search, reduce = Search(as_pair(radius), as_pair(dilation)), torch.mean if mean else torch.sum
    return torch.stack([reduce(first * window, 1) for window in _windows(_padded(second, search), search)], 1)


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def forward(first: Tensor, second: Tensor, out: Tensor, search: Search) -> None:
    out.copy_(cost_volume(_widen(first), _widen(second), *search))


def backward(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    grad_first: Tensor | None,
    grad_second: Tensor | None,
    search: Search,
) -> None:
    grad, first, second = map(_widen, (grad, first, second))
    _, channels, height, width = first.shape
    weights = (grad / search.divisor(channels)).split(1, dim=1)
    padded = _padded(second, search)
    if grad_first is not None:
        total = torch.zeros_like(first)
        for weight, window in zip(weights, _windows(padded, search), strict=True):
            total.addcmul_(weight, window)
        grad_first.copy_(total)
    if grad_second is not None:
        total, (top, left) = torch.zeros_like(padded), _reach(search)
        for weight, window in zip(weights, _windows(total, search), strict=True):
            window.addcmul_(weight, first)
        grad_second.copy_(total[:, :, top : top + height, left : left + width])
