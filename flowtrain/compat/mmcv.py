"""In place of `mmcv.ops.Correlation`."""

from torch import Tensor, nn

from flowtrain.compat.sampler import spatial_correlation_sample
from flowtrain.ops.arguments import checked_pair, plain
from flowtrain.ops.search import Pair

__all__ = ["Correlation"]


class Correlation(nn.Module):
    """`spatial_correlation_sample` with a patch of 2 * max_displacement + 1 shifts a side."""

    def __init__(
        self,
        kernel_size: int | Pair = 1,
        max_displacement: int | Pair = 1,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        dilation: int | Pair = 1,
        dilation_patch: int | Pair = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = plain("kernel_size", kernel_size, 1)
        self.max_displacement = plain("max_displacement", max_displacement, 0)
        self.stride = plain("stride", stride, 1)
        self.padding = plain("padding", padding, 0)
        self.dilation = plain("dilation", dilation, 1)
        self.dilation_patch = plain("dilation_patch", dilation_patch, 1)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        rows, columns = checked_pair("max_displacement", self.max_displacement, 0)
        return spatial_correlation_sample(
            input1,
            input2,
            self.kernel_size,
            (2 * rows + 1, 2 * columns + 1),
            self.stride,
            self.padding,
            self.dilation,
            self.dilation_patch,
        )

    def extra_repr(self) -> str:
        names = "kernel_size", "max_displacement", "stride", "padding", "dilation", "dilation_patch"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
