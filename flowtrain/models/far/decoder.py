"""The decoder of one pass, which turns the cost volume round a flow into a better flow."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from flowtrain.models import blocks
from flowtrain.models.far.layers import Head, Pointwise
from flowtrain.models.far.maps import detail
from flowtrain.models.matching import MATCH_SHARPNESS, lands_inside
from flowtrain.models.propagation import NEIGHBOURS
from flowtrain.ops.dense import SLOPE
from flowtrain.ops.layers import residual
from flowtrain.ops.precision import widened
from flowtrain.ops.stencils import expected_shift, mixed

RADIUS = 3
DISTANCES = (3, 1)  # of the neighbours whose flow a pixel may take
# The head's channels: a correction, a confidence in the match, and a logit for each neighbour.
OUTPUTS = [2, 1, *[NEIGHBOURS for _ in DISTANCES]]


class Decoder(nn.Module):
    def __init__(self, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.entry = Pointwise((2 * RADIUS + 1) ** 2 + 5, width, bias=False)
        self.body = nn.ModuleList(blocks.conv_stack(width, [width] * len(dilations), dilations))
        self.head = Head(width, sum(OUTPUTS))
        initialize_decoder(self, self.body, self.head)

    def forward(self, cost: Tensor, state: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        """`state` is what the first layer adds to its result. Returns the flow and the last hidden layer."""
        cost = widened(cost)
        match = expected_shift(cost, RADIUS, MATCH_SHARPNESS)
        cues = [cost, match, detail(flow), lands_inside(flow)]
        hidden = leaky_relu_(self.entry(torch.cat(cues, 1)).add_(state), SLOPE)
        for layer in self.body:
            hidden = residual(layer, hidden)
        correction, confidence, *logits = self.head(hidden).split(OUTPUTS, 1)
        flow = flow + correction + confidence.sigmoid() * match
        for one, distance in zip(logits, DISTANCES, strict=True):
            flow = mixed(flow, one, distance)
        return flow, hidden


@torch.no_grad()
def initialize_decoder(decoder: nn.Module, body: nn.Module, head: Head) -> None:
    """At first the hidden state does not grow, the corrections are small, and a pixel keeps its own flow."""
    blocks.initialize(decoder)
    for weight in body.parameters():
        weight.mul_(0.5)
    assert head.bias is not None
    head.weight.mul_(0.05)
    head.bias[sum(OUTPUTS[:2]) + NEIGHBOURS // 2 :: NEIGHBOURS] = 3
