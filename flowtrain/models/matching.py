"""What the small networks share: how a cost volume and a decoder's last hidden layer become flow."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from flowtrain.models import blocks
from flowtrain.models.propagation import NEIGHBOURS, propagate
from flowtrain.ops.precision import in_full_precision, widened
from flowtrain.ops.stencils import window_shifts
from flowtrain.ops.warp import pixel_grid

MATCH_SHARPNESS = 10.0
_PROPAGATION_DISTANCES = (3, 1)
# The head's channels: a correction, a confidence in the best match, and logits for each propagation.
_OUTPUTS = [2, 1, *[NEIGHBOURS for _ in _PROPAGATION_DISTANCES]]


class MatchingDecoder(nn.Module):
    """Improves a flow, in pixels of its level, from the cost volume round it."""

    shifts: Tensor

    def add_head(self, inputs: int, radius: int) -> None:
        self.head = nn.Conv2d(inputs, sum(_OUTPUTS), 1)
        shifts = window_shifts(radius, self.head.weight)
        self.register_buffer("shifts", shifts.view(2, -1, 1, 1), persistent=False)

    @torch.no_grad()
    def initialize(self, head_scale: float) -> None:
        """At first the corrections are small, and a pixel mostly keeps its own flow."""
        blocks.initialize(self)
        assert self.head.bias is not None
        self.head.weight *= head_scale
        for logits in self.head.bias.split(_OUTPUTS)[2:]:
            logits[NEIGHBOURS // 2] = 3

    def soft_argmax(self, cost: Tensor, dtype: torch.dtype) -> Tensor:
        """The expected shift. It is useful before anything is learned, so training has no plateau."""

        def expected_shift(cost: Tensor) -> Tensor:
            return conv2d((cost * MATCH_SHARPNESS).softmax(1), self.shifts.to(dtype))

        return in_full_precision(expected_shift, cost, dtype)

    def update_flow(self, flow: Tensor, match: Tensor, hidden: Tensor) -> Tensor:
        correction, confidence, *logits = widened(self.head(hidden)).contiguous().split(_OUTPUTS, dim=1)
        flow = flow + correction + confidence.sigmoid() * match
        for weights, distance in zip(logits, _PROPAGATION_DISTANCES, strict=True):
            flow = propagate(flow, weights, distance)
        return flow


def zero_flow(like: Tensor) -> Tensor:
    return widened(like.new_zeros(like.shape[0], 2, *like.shape[2:]))


def lands_inside(flow: Tensor) -> Tensor:
    """A mask that is 1 where the flow points into the frame, and falls to 0 one pixel outside."""
    height, width = flow.shape[2:]
    x, y = (pixel_grid(height, width, flow) + flow).split(1, dim=1)
    return (torch.minimum(torch.minimum(x, width - 1 - x), torch.minimum(y, height - 1 - y)) + 1).clamp(0, 1)


def coarsest_level(height: int, width: int, finest: int, smallest_map: int) -> int:
    """The last level at which such frames still have `smallest_map` rows and columns."""
    level = finest
    while min(height, width) >= smallest_map * 2 ** (level + 1):
        level += 1
    return level
