"""Compare two frames by their local patterns of brighter and darker, which a change of light leaves alone."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from flowtrain.ops.warp import pixel_grid, sample

_RADIUS = 2
# The opposite directions would compare the same two pixels once more.
_NEIGHBOURS = [
    (r * dy, r * dx) for r in range(1, _RADIUS + 1) for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1))
]
# These two soften the sign of a difference, and the count of unequal signs (Meister et al., AAAI 2018).
_SOFT_LEVELS, _SOFT_COUNT = 0.9, 0.1


def census_distance(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """(B, 1, H, W), from 0 where the flow leads to the same pattern, to nearly 1.

    The frames are (B, 3, H, W) in [0, 1], and the flow is (B, 2, H, W) in pixels.
    """
    one, other = (255 * frame.mean(1, keepdim=True) for frame in (first, second))
    warped = sample(other, pixel_grid(flow.shape[2], flow.shape[3], flow) + flow)
    squares = (_signs(one) - _signs(warped)).square()
    return (squares / (squares + _SOFT_COUNT)).mean(1, keepdim=True)


def _signs(grey: Tensor) -> Tensor:
    """For each neighbour, about 1 if it is brighter than the pixel, and -1 if it is darker."""
    height, width = grey.shape[2:]
    padded = pad(grey, [_RADIUS] * 4, mode="replicate")
    shifted = [
        padded.narrow(2, _RADIUS + dy, height).narrow(3, _RADIUS + dx, width) for dy, dx in _NEIGHBOURS
    ]
    differences = torch.cat(shifted, 1) - grey
    return differences * torch.rsqrt(differences.square() + _SOFT_LEVELS**2)
