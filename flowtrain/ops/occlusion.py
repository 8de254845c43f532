"""Tell from the flow in both directions which pixels of the first frame the second does not show."""

import torch
from torch import Tensor

from flowtrain.ops.warp import pixel_grid, sample

# The tolerances of Sundaram, Brox and Keutzer (ECCV 2010), on squared lengths in pixels.
_RELATIVE, _ABSOLUTE = 0.01, 0.5


def occluded(forward: Tensor, backward: Tensor) -> Tensor:
    """(B, 1, H, W) bool from two (B, 2, H, W) flows: the pixel leaves the frame, or does not come back."""
    height, width = forward.shape[2:]
    x, y = (pixel_grid(height, width, forward) + forward).unbind(1)
    # Clamped, since `sample` fades to zero in the outer half of a border pixel.
    column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
    leaves = torch.maximum((x - column).abs(), (y - row).abs()) > 0.5
    back = sample(backward, torch.stack([column, row], 1))
    tolerance = _RELATIVE * (forward.square() + back.square()).sum(1) + _ABSOLUTE
    return (leaves | ((forward + back).square().sum(1) > tolerance))[:, None]
