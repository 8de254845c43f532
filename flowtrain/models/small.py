"""A pyramid, warping and cost-volume network that learns in minutes on a CPU.

One encoder and one decoder serve every level of an image pyramid. Nothing in them knows the level,
the frame's size or the flow's absolute value, so what they learn on small crops holds on whole
frames, where more levels are simply added.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, leaky_relu

from flowtrain.errors import require
from flowtrain.models import mixing, parts
from flowtrain.models.base import ModelConfig, PyramidNetwork
from flowtrain.models.matching import MatchingDecoder, coarsest_level
from flowtrain.ops.correlation import correlation
from flowtrain.ops.precision import widened
from flowtrain.ops.warp import warp

FINEST_LEVEL = 2  # the encoder shrinks a frame by 2**2
_STRIDE = 2**FINEST_LEVEL
_SMALLEST_MAP = 6  # on a smaller map, nearly every shift would see only padding


@dataclass
class SmallConfig(ModelConfig):
    name: str = "pwcnet_small"
    normalize_features: bool = True
    features: int = 24
    radius: int = 3
    # A 1x1 layer, then 3x3 layers with one dilation each.
    widths: list[int] = field(default_factory=lambda: [48, 48, 32, 32])
    dilations: list[int] = field(default_factory=lambda: [2, 4, 1])

    def __post_init__(self) -> None:
        require(self.name == type(self).name, "model.name", "left alone (choose with model=)", self.name)
        require(self.features >= 2, "model.features", "2 or more", self.features)
        require(self.radius >= 1, "model.radius", "1 or more", self.radius)
        require(min(self.widths, default=0) >= 1, "model.widths", "a list of positive widths", self.widths)
        fits = len(self.dilations) == len(self.widths) - 1 and min(self.dilations, default=1) >= 1
        require(fits, "model.dilations", "positive, and one fewer than model.widths", self.dilations)


class SharedDecoder(MatchingDecoder):
    def __init__(self, config: SmallConfig) -> None:
        super().__init__()
        side = 2 * config.radius + 1
        self.body = nn.Sequential(
            nn.Conv2d(side * side + 2 + 2 + config.features, config.widths[0], 1),
            nn.LeakyReLU(parts.SLOPE, inplace=True),
            parts.conv_stack(config.widths[0], config.widths[1:], config.dilations),
        )
        self.add_head(config.widths[-1], config.radius)
        parts.initialize(self)
        self.start_gently(0.1)

    def forward(self, cost: Tensor, features: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        match = self.best_match(cost, flow.dtype)
        inputs = torch.cat(
            [leaky_relu(cost, parts.SLOPE), match, flow - parts.local_mean(flow, 7), features], 1
        )
        hidden = self.body(parts.channels_last(inputs))
        return self.improved(flow, match, hidden), hidden


class PWCNetSmall(PyramidNetwork):
    config: SmallConfig
    inference_bytes_per_pixel = 240

    def __init__(self, config: SmallConfig | None = None, backend: str = "auto") -> None:
        super().__init__(config := config or SmallConfig(), backend)
        features = config.features
        self.encoder = nn.Sequential(
            parts.pyramid_level(3, features // 2, depth=1),
            parts.pyramid_level(features // 2, features, depth=2),
            nn.Conv2d(features, features, 3, padding=1),
        )
        parts.initialize(self.encoder)
        self.decoder = SharedDecoder(config)
        self.upsampler = nn.Conv2d(config.widths[-1] + features, mixing.NEIGHBOURS * _STRIDE**2, 1)
        nn.init.zeros_(self.upsampler.weight)
        self.upsampler.bias = nn.Parameter(mixing.smooth_upsampling_logits(_STRIDE))

    def levels(self, height: int, width: int) -> list[int]:
        coarsest = coarsest_level(height, width, FINEST_LEVEL, _SMALLEST_MAP)
        return [*range(coarsest, FINEST_LEVEL - 1, -1), 0]

    def encode(self, frames: Tensor, levels: list[int]) -> list[Tensor]:
        pyramid = [frames]
        for _ in range(FINEST_LEVEL, levels[0]):
            pyramid.append(avg_pool2d(pyramid[-1], 2))
        return [self.stage(self._features, images) for images in reversed(pyramid)]

    def decode(self, firsts: list[Tensor], seconds: list[Tensor], levels: list[int]) -> list[Tensor]:
        flows: list[Tensor] = []
        for level, first, second in zip(levels[:-1], firsts, seconds, strict=True):
            # Detached: each level learns to mend whatever it is given.
            given = (
                interpolate(flows[-1].detach(), scale_factor=2, mode="bilinear") / 2**level if flows else None
            )
            flow, hidden = self.stage(self._refine, first, second, given)
            flows.append(flow * 2**level)
        logits = widened(self.upsampler(torch.cat([hidden, first], 1)))
        return [*flows, mixing.upsample(flows[-1], logits, _STRIDE)]

    def _features(self, frames: Tensor) -> Tensor:
        return self.encoder(
            parts.channels_last(_local_contrast(frames) if self.config.normalize_features else frames)
        )

    def _refine(self, first: Tensor, second: Tensor, flow: Tensor | None) -> tuple[Tensor, Tensor]:
        normalize = self.config.normalize_features
        here, there = ((parts.unit_spread(one) if normalize else one).contiguous() for one in (first, second))
        if flow is None:
            flow = widened(torch.zeros_like(here[:, :2]))
        else:
            there = warp(there, flow)
        return self.decoder(correlation(here, there, self.config.radius, backend=self.backend), first, flow)


def _local_contrast(frames: Tensor) -> Tensor:
    """Remove local brightness and contrast. Statistics of the whole frame would depend on its size."""

    def enlarge(image: Tensor) -> Tensor:
        return interpolate(image, scale_factor=_STRIDE, mode="bilinear")

    detail = frames - enlarge(avg_pool2d(frames, _STRIDE))
    variance = parts.local_mean(avg_pool2d((detail * detail).mean(1, keepdim=True), _STRIDE), 3)
    return detail * torch.rsqrt(enlarge(variance) + 0.02**2)  # the floor keeps noise from being amplified
