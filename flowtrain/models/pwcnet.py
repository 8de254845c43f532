"""PWC-Net (Sun, Yang, Liu and Kautz, CVPR 2018), as released: 9,374,274 parameters."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from flowtrain.errors import require
from flowtrain.models import parts
from flowtrain.models.base import FlowNetwork, ModelConfig
from flowtrain.ops.correlation import correlation
from flowtrain.ops.warp import EDGE_TOLERANCE, warp

CHANNELS = (3, 16, 32, 64, 96, 128, 196)  # of the frame, and of levels 1 to 6
LEVELS = (6, 5, 4, 3, 2)
RADIUS = 4
FLOW_UNIT = 20.0  # at every level, the layers see flow in units of this many full-size pixels
_QUIET = 0.02  # shrinks the flow heads' first weights, so that training starts near zero flow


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


class Decoder(nn.Module):
    """One level's flow estimator, with the layers that pass its result to the next finer level."""

    def __init__(self, level: int) -> None:
        super().__init__()
        # The coarsest level reads the cost volume alone.
        extra = 0 if level == LEVELS[0] else CHANNELS[level] + 2 + 2
        self.dense = parts.DenseBlock((2 * RADIUS + 1) ** 2 + extra, (128, 128, 96, 64, 32))
        self.head = parts.flow_head(self.dense.outputs)
        if level != LEVELS[-1]:
            self.up_flow = nn.ConvTranspose2d(2, 2, 4, stride=2, padding=1)
            self.up_features = nn.ConvTranspose2d(self.dense.outputs, 2, 4, stride=2, padding=1)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        features = self.dense(torch.cat(inputs, dim=1))
        return self.head(features), features

    def upsample(self, flow: Tensor, features: Tensor) -> list[Tensor]:
        return [self.up_flow(flow), self.up_features(features)]

    @torch.no_grad()
    def start_by_passing_flow_on(self, level: int) -> None:
        """Random heads and upsamplers scramble the flow at every level, which takes long to unlearn."""
        self.head.weight *= _QUIET
        if level != LEVELS[0]:
            self.head.weight[:, -4:-2, 1, 1] = torch.eye(2)  # where the upsampled flow is in the input
        if level != LEVELS[-1]:
            bilinear = torch.tensor([0.25, 0.75, 0.75, 0.25])
            self.up_flow.weight.copy_(torch.eye(2)[:, :, None, None] * bilinear.outer(bilinear))


class PWCNet(FlowNetwork):
    """`normalize_features` centres the frames and the features that are correlated; it adds no weights."""

    config: PWCNetConfig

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
        self.pyramid = nn.ModuleList(parts.pyramid_level(*CHANNELS[n : n + 2]) for n in range(6))
        decoders = [Decoder(level) for level in LEVELS]
        self.decoders = nn.ModuleList(decoders)
        context_head = parts.flow_head(32)
        layers = parts.conv_stack(
            decoders[-1].dense.outputs, (128, 128, 128, 96, 64, 32), (1, 2, 4, 8, 16, 1)
        )
        self.context = nn.Sequential(layers, context_head) if context else None
        parts.initialize(self)
        for level, decoder in zip(LEVELS, decoders, strict=True):
            decoder.start_by_passing_flow_on(level)
        context_head.weight.detach().mul_(_QUIET)

    def levels(self, height: int, width: int) -> list[int]:
        return list(LEVELS)

    def estimate(self, first: Tensor, second: Tensor, levels: list[int]) -> list[Tensor]:
        pyramid = self._pyramid(first, second)
        flows: list[Tensor] = []
        from_above: list[Tensor] = []  # upsampled flow and features
        for level, decoder in zip(levels, self.decoders, strict=True):
            assert isinstance(decoder, Decoder)
            both = pyramid[level]
            here, there = (parts.normalize_features(both) if self.config.normalize_features else both).chunk(
                2
            )
            if from_above:
                there = warp(there, from_above[0] * (FLOW_UNIT / 2**level), self.config.warp_tolerance)
            cost = leaky_relu(correlation(here, there, RADIUS, backend=self.backend), parts.SLOPE)
            flow, features = decoder([cost, both.chunk(2)[0], *from_above] if from_above else [cost])
            if level != levels[-1]:
                from_above = decoder.upsample(flow, features)
            elif self.context is not None:
                flow = flow + self.context(features)
            flows.append(flow * FLOW_UNIT)
        return flows

    def _pyramid(self, first: Tensor, second: Tensor) -> list[Tensor]:
        """Indexed by level; each holds the first frames, then the second."""
        frames = torch.cat([first, second])
        pyramid = [frames - 0.5 if self.config.normalize_features else frames]
        for level in self.pyramid:
            pyramid.append(level(pyramid[-1]))
        return pyramid
