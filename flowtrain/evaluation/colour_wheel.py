"""Flow as colour, computed on the device that holds the flow."""

import math

import torch
from torch import Tensor

# Where each wheel shows red, yellow, green, cyan, blue, magenta and red again, which is a full turn.
# Middlebury's (Baker et al., IJCV 2011) is the one in most papers.
WHEELS = {"middlebury": (0, 15, 21, 25, 36, 49, 55), "even": (0, 1, 2, 3, 4, 5, 6)}
_FULL_COLOUR_QUANTILE = 0.99


def colours_of(flow: Tensor, full_colour_pixels: float, wheel: str) -> Tensor:
    """uint8 RGB (H, W, 3) for (H, W, 2) flow.

    Hue is the direction (red is rightward), and saturation the length. No motion is white.
    """
    red, yellow, green, cyan, blue, magenta, turn = WHEELS[wheel]
    u, v = flow.unbind(-1)
    hue = torch.atan2(-v, -u).mul_(turn / (2 * math.pi)).add_(turn / 2)  # from 0 to `turn`, with no modulo
    depth = torch.hypot(u, v).div_(full_colour_pixels).clamp_(max=1).mul_(255)

    def trapezoid(rises: int, is_full: int, falls: int, is_zero: int) -> Tensor:
        rising, falling = (hue - rises).div_(is_full - rises), (hue - is_zero).div_(falls - is_zero)
        return rising.clamp_(max=falling).clamp_(0, 1)

    # What each channel lacks of white, from 0 to -1.
    lacks = (
        trapezoid(yellow, green, blue, magenta).neg_(),
        trapezoid(red, yellow, cyan, blue).sub_(1),
        trapezoid(green, cyan, magenta, turn).sub_(1),
    )
    return torch.stack([lack.mul_(depth).add_(255).round_().byte() for lack in lacks], -1)


def colour_scale(vectors: Tensor) -> float:
    """The length that gets full colour: that of all but the fastest 1% of (..., 2), and a pixel at least."""
    lengths = torch.hypot(*vectors.unbind(-1)).flatten()
    if not len(lengths):
        return 1.0
    below, fraction = divmod(_FULL_COLOUR_QUANTILE * (len(lengths) - 1), 1)
    # Not torch.quantile, which sorts everything and refuses over 16M values, nor kthvalue, which is slow for
    # one long row on a GPU. And 2% first: for under 1/64 the CPU's topk uses a heap, slow on smooth flow.
    longest = lengths.topk(min(len(lengths) // 50 + 2, len(lengths)), sorted=False).values
    around = longest.topk(len(lengths) - int(below)).values[-2:].tolist()
    return max(float(around[-1] + fraction * (around[0] - around[-1])), 1.0)
