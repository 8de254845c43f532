"""What the two small networks share: how a cost volume and a decoder's last layer become flow."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from flowtrain.models import mixing
from flowtrain.ops.precision import widened, without_autocast
from flowtrain.ops.warp import pixel_grid

_MATCH_SHARPNESS = 10.0
PROPAGATION_DISTANCES = (3, 1)
# A correction, a trust in the best match, and logits for each round of propagation.
_OUTPUTS = [2, 1, *[mixing.NEIGHBOURS for _ in PROPAGATION_DISTANCES]]


class MatchingDecoder(nn.Module):
    """Improves a flow, in pixels of its level, from the cost volume round it."""

    shifts: Tensor

    def add_head(self, inputs: int, radius: int) -> None:
        side = 2 * radius + 1
        self.head = nn.Conv2d(inputs, sum(_OUTPUTS), 1)
        shifts = pixel_grid(side, side, self.head.weight) - radius
        self.register_buffer("shifts", shifts.view(2, side * side, 1, 1), persistent=False)

    @torch.no_grad()
    def start_gently(self, factor: float) -> None:
        """At first the corrections are small, and a pixel mostly keeps its own flow."""
        assert self.head.bias is not None
        self.head.weight *= factor
        for logits in self.head.bias.split(_OUTPUTS)[2:]:
            logits[mixing.NEIGHBOURS // 2] = 3

    def best_match(self, cost: Tensor, dtype: torch.dtype) -> Tensor:
        """The expected shift. It is useful before anything is learned, so there is no plateau to leave."""
        with without_autocast(cost):
            return conv2d((cost.to(dtype) * _MATCH_SHARPNESS).softmax(1), self.shifts.to(dtype))

    def improved(self, flow: Tensor, match: Tensor, hidden: Tensor) -> Tensor:
        correction, trust, *logits = widened(self.head(hidden)).contiguous().split(_OUTPUTS, dim=1)
        flow = flow + correction + trust.sigmoid() * match
        for weights, distance in zip(logits, PROPAGATION_DISTANCES, strict=True):
            flow = mixing.propagate(flow, weights, distance)
        return flow


def coarsest_level(height: int, width: int, finest: int, smallest_map: int) -> int:
    level = finest
    while min(height, width) >= smallest_map * 2 ** (level + 1):
        level += 1
    return level
