"""PWC-Net (Sun, Yang, Liu and Kautz, CVPR 2018), as released: 9,374,274 parameters."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from flowtrain.errors import require
from flowtrain.models import blocks
from flowtrain.models.base import FlowNetwork, ModelConfig, Pyramid
from flowtrain.ops.dense import SLOPE, apply_heads
from flowtrain.ops.layers import Conv, FeaturePyramid, FlowUpsampler, cost_volume, recomputable
from flowtrain.ops.warp import EDGE_TOLERANCE, warp

CHANNELS = (3, 16, 32, 64, 96, 128, 196)  # of the frame, and of pyramid levels 1 to 6
LEVELS = (6, 5, 4, 3, 2)  # at which flow is estimated
RADIUS = 4  # of the cost volume
DECODER_WIDTHS = (128, 128, 96, 64, 32)
CONTEXT_WIDTHS = (128, 128, 128, 96, 64, 32)
CONTEXT_DILATIONS = (1, 2, 4, 8, 16, 1)
FLOW_UNIT = 20.0  # At every level, the layers see flow in units of this many full-size pixels.


@dataclass
class PWCNetConfig(ModelConfig):
    name: str = "pwcnet"
    normalize_features: bool = False
    context: bool = True
    warp_tolerance: float = EDGE_TOLERANCE  # pixels beyond a map's edge that still count as inside

    def __post_init__(self) -> None:
        require(self.name == PWCNetConfig.name, "model.name", "left alone (choose with model=)", self.name)
        require(
            0 <= self.warp_tolerance < 1, "model.warp_tolerance", "from 0 to under 1", self.warp_tolerance
        )


class PWCNet(FlowNetwork):
    """`normalize_features` centres the frames and the features that are correlated; it adds no weights."""

    config: PWCNetConfig
    channels: tuple[int, ...] = CHANNELS
    flow_levels: tuple[int, ...] = LEVELS
    inference_bytes_per_pixel = 170

    def __init__(
        self,
        normalize_features: bool = False,
        backend: str = "auto",
        *,
        context: bool = True,
        warp_tolerance: float = EDGE_TOLERANCE,
    ) -> None:
        config = PWCNetConfig(PWCNetConfig.name, normalize_features, context, warp_tolerance)
        super().__init__(config, backend)
        self.pyramid = FeaturePyramid(blocks.pyramid_level(*pair) for pair in pairwise(self.channels))
        decoders = []
        for level in self.flow_levels:
            inputs = (2 * RADIUS + 1) ** 2
            if level != self.flow_levels[0]:
                inputs += self.channels[level] + 2 + 2  # The first frame's features, up_flow and up_features.
            decoders.append(Decoder(inputs, upsamples=level != self.flow_levels[-1]))
        self.decoders = nn.ModuleList(decoders)
        context_layers = blocks.conv_stack(decoders[-1].head.in_channels, CONTEXT_WIDTHS, CONTEXT_DILATIONS)
        context_head = Conv(CONTEXT_WIDTHS[-1], 2)
        self.context = nn.Sequential(context_layers, context_head) if context else None
        blocks.initialize(self)
        _start_by_passing_flow_on(decoders, context_head)

    def forward(self, first: Tensor, second: Tensor) -> Tensor | list[Tensor]:
        first_pyramid, second_pyramid = self.encode_pair(first, second)
        flows: list[Tensor] = []
        upsampled: list[Tensor] = []
        for level in self.flow_levels:  # From coarse to fine.
            flow, *upsampled = self.estimate(level, first_pyramid[level], second_pyramid[level], *upsampled)
            flows.append(flow * FLOW_UNIT)
        return self.output(flows, *first.shape[2:])

    @recomputable
    def estimate(self, level: int, first: Tensor, second: Tensor, *upsampled: Tensor) -> list[Tensor]:
        """One level, as the paper's Figure 3 draws it. Returns its flow, and what the next level is given."""
        decoder: Any = self.decoders[self.flow_levels.index(level)]

        # Warp the second frame's features by the flow so far, and match them with the first frame's.
        if level == self.flow_levels[0]:
            inputs = [self.cost_volume(self.normalize(first), self.normalize(second))]
        else:
            up_flow, up_features = upsampled
            cost = self.cost_volume(self.normalize(first), self.warp(self.normalize(second), up_flow, level))
            inputs = [cost, first, up_flow, up_features]

        # Decode the flow. Then upsample it or, at the finest level, refine it with the context network.
        if level != self.flow_levels[-1]:
            flow, up_features = decoder(inputs, decoder.up_features)
            return [flow, decoder.up_flow(flow), up_features]
        if self.context is not None:
            flow, correction = decoder(inputs, self.context)
            return [flow + correction]
        return decoder(inputs)

    @recomputable
    def encode(self, frames: Tensor, coarsest_level: int) -> Pyramid:
        pyramid = self.pyramid(frames - 0.5 if self.config.normalize_features else frames)
        return {level: pyramid[level] for level in self.flow_levels}

    def normalize(self, features: Tensor) -> Tensor:
        return blocks.normalize_features(features) if self.config.normalize_features else features

    def warp(self, features: Tensor, flow: Tensor, level: int) -> Tensor:
        return warp(features, flow * (FLOW_UNIT / 2**level), self.config.warp_tolerance)

    def cost_volume(self, first: Tensor, second: Tensor) -> Tensor:
        return leaky_relu_(cost_volume(first, second, RADIUS, self.backend), SLOPE)

    def levels(self, height: int, width: int) -> list[int]:
        return list(self.flow_levels)


class Decoder(nn.Module):
    """One level's flow estimator, with the layers that upsample its results for the next finer level."""

    def __init__(self, inputs: int, upsamples: bool) -> None:
        super().__init__()
        features = inputs + sum(DECODER_WIDTHS)
        self.dense = blocks.dense_block(inputs, DECODER_WIDTHS)
        self.head = Conv(features, 2)
        if upsamples:
            self.up_flow = FlowUpsampler()
            self.up_features = nn.ConvTranspose2d(features, 2, 4, stride=2, padding=1)

    def forward(self, inputs: list[Tensor], *other_heads: nn.Module) -> list[Tensor]:
        """With `features = self.dense(cat(inputs))`, returns `self.head(features)` and each other head's."""
        return apply_heads(self.dense, inputs, self.head, *other_heads)


@torch.no_grad()
def _start_by_passing_flow_on(decoders: list[Decoder], context_head: nn.Conv2d) -> None:
    """Random heads and upsamplers would scramble the flow at every level, which takes long to unlearn."""
    for head in (*(decoder.head for decoder in decoders), context_head):
        head.weight *= 0.02
    bilinear = torch.tensor([0.25, 0.75, 0.75, 0.25])
    for coarser, finer in pairwise(decoders):
        coarser.up_flow.weight.copy_(torch.eye(2)[:, :, None, None] * bilinear.outer(bilinear))
        finer.head.weight[:, -4:-2, 1, 1] = torch.eye(2)  # These input channels hold up_flow.
