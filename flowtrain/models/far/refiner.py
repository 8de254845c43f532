"""The layers of a pass, which warps the second frame by a flow, matches it again, and improves the flow."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowtrain.models import blocks
from flowtrain.models.far import maps
from flowtrain.models.far.decoder import RADIUS, Decoder
from flowtrain.models.far.layers import EMBEDDING, Head, Pointwise
from flowtrain.models.far.plane_fit import PlaneFit
from flowtrain.ops.correlation import correlation
from flowtrain.ops.layers import Conv, Sequential, concatenate
from flowtrain.ops.stencils import displaced, enlarged


class Level(NamedTuple):
    """What all the passes at one level are given."""

    features: Tensor  # of the first frame, normalised
    second: Tensor  # the second frame's image
    looks: Tensor  # an embedding of the first frame's colour


class Refiner(nn.Module):
    def __init__(self, features: int, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.encoder = Sequential(
            blocks.conv(3, 16, stride=2),
            blocks.conv_stack(16, [features] * 2, [1, 1]),
            Conv(features, features),
        )
        self.context = Pointwise(3 + features + 2, width)
        self.recall = Pointwise(width, width, bias=False)
        self.looks = Head(3, EMBEDDING)
        blocks.initialize(self)
        with torch.no_grad():
            self.recall.weight.mul_(0.3)
            self.looks.weight.mul_(2)
        self.decoder = Decoder(width, dilations)
        self.plane_fit = PlaneFit(width)

    def describe(
        self, first: Tensor, second: Tensor, colour: Tensor, features: Tensor
    ) -> tuple[Level, Tensor, Tensor]:
        """Also returns the first frame's appearance, and the context: the decoder's state with no memory."""
        appearance = concatenate(maps.tint(colour), features)
        context = self.context(concatenate(appearance, _stillness_cues(first, second)))
        return Level(blocks.rms_normalize(features), second, self.looks(colour)), appearance, context

    def forward(self, level: Level, state: Tensor, flow: Tensor, backend: str) -> tuple[Tensor, Tensor]:
        """Returns the flow and the decoder's last layer."""
        features, second, looks = level
        warped = blocks.rms_normalize(self.encoder(displaced(second, enlarged(2 * flow, second))))
        cost = correlation(features, warped, RADIUS, backend=backend)
        del warped
        flow, hidden = self.decoder(cost, state, flow)
        del cost
        return self.plane_fit(flow, hidden, looks, backend), hidden


def _stillness_cues(first: Tensor, second: Tensor) -> Tensor:
    """How much texture there is, and how much of it changes if nothing moves."""
    squares = torch.cat([maps.mean_square(first), maps.mean_square(first - second)], 1)
    return 0.3 * (squares + 1e-3).log() + 0.5
