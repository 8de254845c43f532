"""In place of the `correlation` module of Simon Niklaus's ports, such as PWC-Net and LiteFlowNet."""

from torch import Tensor, nn

from flowtrain.ops.arguments import checked_int
from flowtrain.ops.correlation import correlation

__all__ = ["FunctionCorrelation", "ModuleCorrelation"]


def FunctionCorrelation(
    tenOne: Tensor | None = None,
    tenTwo: Tensor | None = None,
    intStride: int | None = None,
    tenFirst: Tensor | None = None,
    tenSecond: Tensor | None = None,
    tensorFirst: Tensor | None = None,
    tensorSecond: Tensor | None = None,
) -> Tensor:
    """PWC-Net's 81 means over the channels, or with `intStride`, even of 1, LiteFlowNet's 49.

    The last four arguments are older names of the first two.
    """
    first = _only("tenOne, tenFirst and tensorFirst", tenOne, tenFirst, tensorFirst)
    second = _only("tenTwo, tenSecond and tensorSecond", tenTwo, tenSecond, tensorSecond)
    if intStride is None:
        return correlation(first, second, radius=4)
    step = checked_int("intStride", intStride, 1)
    return correlation(first, second, radius=3, dilation=step, stride=step)


class ModuleCorrelation(nn.Module):
    """`FunctionCorrelation` as a module."""

    def forward(
        self,
        tenOne: Tensor | None = None,
        tenTwo: Tensor | None = None,
        intStride: int | None = None,
        tenFirst: Tensor | None = None,
        tenSecond: Tensor | None = None,
        tensorFirst: Tensor | None = None,
        tensorSecond: Tensor | None = None,
    ) -> Tensor:
        return FunctionCorrelation(tenOne, tenTwo, intStride, tenFirst, tenSecond, tensorFirst, tensorSecond)


def _only(names: str, new: Tensor | None, older: Tensor | None, oldest: Tensor | None) -> Tensor:
    """A list would be shorter, but a scripted network that holds one cannot be exported to ONNX."""
    count = int(new is not None) + int(older is not None) + int(oldest is not None)
    given = new if new is not None else older if older is not None else oldest
    if given is None or count > 1:
        raise TypeError(f"correlation needs exactly one of {names}, not {count}")
    return given
