"""The correlation layer as a function and as a module. registration.py has the op that they call."""

import math

import torch
from torch import Tensor, nn

from flowtrain.ops.arguments import check_maps, check_tensors, checked_pair, plain
from flowtrain.ops.dispatch import check_backend
from flowtrain.ops.registration import correlate
from flowtrain.ops.search import Pair


def correlation(
    first: Tensor,
    second: Tensor,
    radius: int | Pair = 4,
    dilation: int | Pair = 1,
    backend: str = "auto",
    *,
    stride: int | Pair = 1,
    reduction: str = "mean",
    channels_last: bool = False,
) -> Tensor:
    """The cost volume of two (B, C, H, W) tensors, as (B, shifts, ceil(H / stride), ceil(W / stride)).

    There is a channel for each shift (dy, dx) from -radius to radius, and dx varies fastest. It holds the
    mean over C of first[y, x] * second[y + dy * dilation, x + dx * dilation], with zero outside the image,
    at every `stride`-th y and x. `radius`, `dilation` and `stride` may each be a pair (rows, columns).
    `reduction` is "mean" or "sum".
    `backend` is "cuda", "cpu", "reference", or "auto" for the tensors' own device.
    The inputs may have any memory layout. The result is contiguous unless `channels_last` is set.
    """
    return _correlation(first, second, radius, dilation, backend, stride, reduction, channels_last)


def _correlation(
    first: Tensor,
    second: Tensor,
    radius: int | Pair = 4,
    dilation: int | Pair = 1,
    backend: str = "auto",
    stride: int | Pair = 1,
    reduction: str = "mean",
    channels_last: bool = False,
) -> Tensor:
    radius, dilation = checked_pair("radius", radius, 0), checked_pair("dilation", dilation, 1)
    stride, mean = checked_pair("stride", stride, 1), _is_mean(reduction)
    if stride[0] == 1 and stride[1] == 1:
        return _call_op(first, second, radius, dilation, backend, channels_last, mean)
    check_maps(first, second)
    # Only the pixels of a coarser grid are ever read, and the kernels read a slice in place.
    rows = _grid_step(radius[0], dilation[0], stride[0])
    columns = _grid_step(radius[1], dilation[1], stride[1])
    first, second = first[:, :, ::rows, ::columns], second[:, :, ::rows, ::columns]
    dilation = max(dilation[0] // rows, 1), max(dilation[1] // columns, 1)
    volume = _call_op(first, second, radius, dilation, backend, channels_last, mean)
    if rows == stride[0] and columns == stride[1]:
        return volume
    volume = volume[:, :, :: stride[0] // rows, :: stride[1] // columns]
    return volume.contiguous(memory_format=torch.channels_last) if channels_last else volume.contiguous()


# TorchScript cannot compile keyword-only arguments with defaults, so it gets the function that has none.
correlation.__prepare_scriptable__ = lambda: _correlation  # type: ignore[attr-defined]


def _is_mean(reduction: str) -> bool:
    if reduction != "mean" and reduction != "sum":
        raise ValueError(f"correlation's reduction must be 'mean' or 'sum', not '{reduction}'")
    return reduction == "mean"


def _grid_step(radius: int, dilation: int, stride: int) -> int:
    return math.gcd(stride, dilation) if radius > 0 else stride


def _call_op(
    first: Tensor, second: Tensor, radius: Pair, dilation: Pair, backend: str, channels_last: bool, mean: bool
) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.flowtrain.correlation(first, second, radius, dilation, backend, channels_last, mean)
    else:  # noqa: RET505  TorchScript skips only a branch.
        check_tensors(first, second)
        check_backend(backend)  # The op would refuse None in torch's words.
        return correlate(first, second, radius, dilation, backend, channels_last, mean)


class Correlation(nn.Module):
    """`correlation` as a module. It has no weights, so it adds nothing to a `state_dict`."""

    def __init__(
        self,
        radius: int | Pair = 4,
        dilation: int | Pair = 1,
        backend: str = "auto",
        *,
        stride: int | Pair = 1,
        reduction: str = "mean",
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        check_backend(backend)
        _is_mean(reduction)
        self.radius = plain("radius", radius, 0)
        self.dilation = plain("dilation", dilation, 1)
        self.stride = plain("stride", stride, 1)
        self.backend, self.reduction, self.channels_last = backend, reduction, bool(channels_last)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return _correlation(
            first,
            second,
            self.radius,
            self.dilation,
            self.backend,
            self.stride,
            self.reduction,
            self.channels_last,
        )

    def extra_repr(self) -> str:
        """The radius, and whatever else differs from its default."""
        defaults = {
            "dilation": 1,
            "backend": "auto",
            "stride": 1,
            "reduction": "mean",
            "channels_last": False,
        }
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in ["radius", *changed])
