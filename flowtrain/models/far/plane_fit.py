"""Fit an affine motion to the neighbours that a pixel trusts.

A mean of neighbours can only copy their flow. A fit also continues its slope, which is what hidden pixels
need, such as those of a road that leaves the frame.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from flowtrain.models.far.layers import EMBEDDING, Head, affinity
from flowtrain.ops.stencils import fitted
from flowtrain.ops.stencils_cpu import FIT_RADIUS

_DILATION = 2
# An embedding, trust, the share of the fit, the penalties on another flow and on distance, and a ridge.
_OUTPUTS = [EMBEDDING, 1, 1, 1, 1, 1]


class PlaneFit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = Head(width, sum(_OUTPUTS))
        nn.init.normal_(self.head.weight, std=0.02)
        self.head.bias = nn.Parameter(torch.tensor([0.0] * EMBEDDING + [0, -2, 0, -2, -1]))

    def forward(self, flow: Tensor, hidden: Tensor, looks: Tensor, backend: str) -> Tensor:
        """`looks` is the part of the embedding that comes from the pixel's colour."""
        embedding, trust, share, by_flow, by_distance, ridge = self.head(hidden).split(_OUTPUTS, 1)
        logits = affinity(embedding + looks, 3 * trust, FIT_RADIUS, _DILATION, backend)
        settings = torch.cat([softplus(2 * by_flow), softplus(by_distance), softplus(ridge) + 0.02], 1)
        return flow.lerp(fitted(flow, logits, settings, _DILATION), share.sigmoid())
