"""In place of the package spatial-correlation-sampler."""

from torch import Tensor, nn

from flowtrain.compat.windows import correlate_windows
from flowtrain.ops.arguments import checked_pair, plain
from flowtrain.ops.search import Pair

__all__ = ["SpatialCorrelationSampler", "spatial_correlation_sample"]


def spatial_correlation_sample(
    input1: Tensor,
    input2: Tensor,
    kernel_size: int | Pair = 1,
    patch_size: int | Pair = 1,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    dilation: int | Pair = 1,
    dilation_patch: int | Pair = 1,
) -> Tensor:
    """The sums over channels and windows of two (B, C, H, W) tensors, as (B, *patch_size, h, w).

    `kernel_size`, `stride`, `padding` and `dilation` place the windows, as in a convolution.
    `patch_size` counts the shifts, which are `dilation_patch` apart. An even patch has one more shift
    after zero than before it.
    """
    rows, columns = checked_pair("patch_size", patch_size, 1)
    radius = rows // 2, columns // 2
    costs = correlate_windows(
        input1,
        input2,
        radius,
        checked_pair("dilation_patch", dilation_patch, 1),
        checked_pair("kernel_size", kernel_size, 1),
        checked_pair("stride", stride, 1),
        checked_pair("padding", padding, 0),
        checked_pair("dilation", dilation, 1),
        reduction="sum",
        padding_name="padding",
    )
    costs = costs.view(costs.size(0), 2 * radius[0] + 1, 2 * radius[1] + 1, costs.size(2), costs.size(3))
    if rows % 2 == 1 and columns % 2 == 1:
        return costs
    return costs[:, 1 - rows % 2 :, 1 - columns % 2 :].contiguous()


class SpatialCorrelationSampler(nn.Module):
    """`spatial_correlation_sample` as a module."""

    def __init__(
        self,
        kernel_size: int | Pair = 1,
        patch_size: int | Pair = 1,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        dilation: int | Pair = 1,
        dilation_patch: int | Pair = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = plain("kernel_size", kernel_size, 1)
        self.patch_size = plain("patch_size", patch_size, 1)
        self.stride = plain("stride", stride, 1)
        self.padding = plain("padding", padding, 0)
        self.dilation = plain("dilation", dilation, 1)
        self.dilation_patch = plain("dilation_patch", dilation_patch, 1)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return spatial_correlation_sample(
            input1,
            input2,
            self.kernel_size,
            self.patch_size,
            self.stride,
            self.padding,
            self.dilation,
            self.dilation_patch,
        )

    def extra_repr(self) -> str:
        names = "kernel_size", "patch_size", "stride", "padding", "dilation", "dilation_patch"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
