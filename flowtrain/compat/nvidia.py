"""In place of the `correlation_package` of NVIDIA's FlowNet2 and PWC-Net."""

from torch import Tensor, nn

from flowtrain.compat.windows import correlate_windows
from flowtrain.ops.arguments import checked_int

__all__ = ["Correlation"]


class Correlation(nn.Module):
    """The means over channels and windows of two (B, C, H, W) tensors, as (B, shifts, h, w).

    The shifts are the multiples of `stride2` up to `max_displacement`. The windows are `stride1` apart, and
    keep `max_displacement` away from the edge of the inputs once those are padded by `pad_size`.
    """

    def __init__(
        self,
        pad_size: int = 0,
        kernel_size: int = 1,
        max_displacement: int = 0,
        stride1: int = 1,
        stride2: int = 2,
        corr_multiply: int = 1,
    ) -> None:
        super().__init__()
        self.pad_size = checked_int("pad_size", pad_size, 0)
        self.kernel_size = checked_int("kernel_size", kernel_size, 1)
        self.max_displacement = checked_int("max_displacement", max_displacement, 0)
        self.stride1 = checked_int("stride1", stride1, 1)
        self.stride2 = checked_int("stride2", stride2, 1)
        self.corr_multiply = corr_multiply
        if kernel_size % 2 == 0:
            raise ValueError(f"correlation needs an odd kernel_size, which has a centre, not {kernel_size}")
        if corr_multiply != 1:
            raise ValueError(f"correlation needs corr_multiply = 1, the product, not {corr_multiply!r}")

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        radius, padding = self.max_displacement // self.stride2, self.pad_size - self.max_displacement
        return correlate_windows(
            input1,
            input2,
            radius=(radius, radius),
            shift_step=(self.stride2, self.stride2),
            kernel_size=(self.kernel_size, self.kernel_size),
            stride=(self.stride1, self.stride1),
            padding=(padding, padding),
            dilation=(1, 1),
            reduction="mean",
            padding_name="pad_size",
        )

    def extra_repr(self) -> str:
        names = "pad_size", "kernel_size", "max_displacement", "stride1", "stride2"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
