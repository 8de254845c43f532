"""A pyramid, warping and cost-volume network that learns in minutes on a CPU.

One encoder and one decoder serve every level of an image pyramid. Nothing in them knows the level,
the frame's size or the flow's absolute value, so what they learn on small crops holds on whole
frames, where more levels are simply added.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, leaky_relu

from flowtrain.errors import require
from flowtrain.models import blocks
from flowtrain.models.base import FlowNetwork, ModelConfig, Pyramid
from flowtrain.models.blocks import local_mean, upsample
from flowtrain.models.matching import MatchingDecoder, coarsest_level, zero_flow
from flowtrain.models.propagation import convex_upsample, upsampling_head
from flowtrain.ops.correlation import correlation
from flowtrain.ops.dense import SLOPE
from flowtrain.ops.layers import Sequential, recomputable
from flowtrain.ops.warp import warp

FINEST_LEVEL = 2
_STRIDE = 2**FINEST_LEVEL  # of the encoder
_SMALLEST_MAP = 6  # On a map with fewer rows or columns, nearly every shift would see only padding.
_CONTRAST_FLOOR = 0.02  # It keeps noise from being amplified.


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


class PWCNetSmall(FlowNetwork):
    config: SmallConfig
    inference_bytes_per_pixel = 240

    def __init__(self, config: SmallConfig | None = None, backend: str = "auto", **settings: Any) -> None:
        config = replace(config or SmallConfig(), **settings)
        super().__init__(config, backend)
        features = config.features
        self.encoder = Sequential(
            blocks.pyramid_level(3, features // 2, depth=1),
            blocks.pyramid_level(features // 2, features, depth=2),
            nn.Conv2d(features, features, 3, padding=1),
        )
        blocks.initialize(self.encoder)
        self.decoder = SharedDecoder(config)
        self.upsampler = upsampling_head(config.widths[-1] + features, _STRIDE)

    def forward(self, first: Tensor, second: Tensor) -> Tensor | list[Tensor]:
        first_pyramid, second_pyramid = self.encode_pair(first, second)
        flows: list[Tensor] = []
        flow = None
        for level in first_pyramid:  # From coarse to fine.
            # The flow is detached, so that each level learns to mend whatever it is given.
            up_flow = None if flow is None else 2 * upsample(flow.detach())
            flow, hidden = self.estimate(first_pyramid[level], second_pyramid[level], up_flow)
            flows.append(flow * 2**level)
        logits = self.upsampler(torch.cat([hidden, first_pyramid[FINEST_LEVEL]], 1))
        flows.append(convex_upsample(flows[-1], logits, _STRIDE))
        return self.output(flows, *first.shape[2:])

    @recomputable
    def estimate(self, first: Tensor, second: Tensor, flow: Tensor | None) -> tuple[Tensor, Tensor]:
        """One level. Returns its flow, in its own pixels, and the decoder's last hidden layer."""
        second = self.normalize(second)
        if flow is None:
            flow = zero_flow(first)
        else:
            second = warp(second, flow)
        cost = correlation(self.normalize(first), second, self.config.radius, backend=self.backend)
        return self.decoder(cost, first, flow)

    def encode(self, frames: Tensor, coarsest_level: int) -> Pyramid:
        images = {FINEST_LEVEL: frames}
        for level in range(FINEST_LEVEL, coarsest_level):
            images[level + 1] = avg_pool2d(images[level], 2)
        return {level: self.features(images[level]) for level in range(coarsest_level, FINEST_LEVEL - 1, -1)}

    @recomputable
    def features(self, images: Tensor) -> Tensor:
        return self.encoder(_local_contrast(images) if self.config.normalize_features else images)

    def normalize(self, features: Tensor) -> Tensor:
        return (blocks.rms_normalize(features) if self.config.normalize_features else features).contiguous()

    def levels(self, height: int, width: int) -> list[int]:
        coarsest = coarsest_level(height, width, FINEST_LEVEL, _SMALLEST_MAP)
        return [*range(coarsest, FINEST_LEVEL - 1, -1), 0]


class SharedDecoder(MatchingDecoder):
    def __init__(self, config: SmallConfig) -> None:
        super().__init__()
        shifts = (2 * config.radius + 1) ** 2
        self.body = Sequential(
            nn.Conv2d(shifts + 2 + 2 + config.features, config.widths[0], 1),
            nn.LeakyReLU(SLOPE, inplace=True),
            blocks.conv_stack(config.widths[0], config.widths[1:], config.dilations),
        )
        self.add_head(config.widths[-1], config.radius)
        self.initialize(head_scale=0.1)

    def forward(self, cost: Tensor, features: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        match = self.soft_argmax(cost, flow.dtype)
        hidden = self.body(
            torch.cat([leaky_relu(cost, SLOPE), match, flow - local_mean(flow, 7), features], 1)
        )
        return self.update_flow(flow, match, hidden), hidden


def _local_contrast(frames: Tensor) -> Tensor:
    """Removes local brightness and contrast. Statistics of the whole frame would depend on its size."""
    detail = frames - upsample(avg_pool2d(frames, _STRIDE), _STRIDE)
    variance = local_mean(avg_pool2d((detail * detail).mean(1, keepdim=True), _STRIDE), 3)
    return detail * torch.rsqrt(upsample(variance, _STRIDE) + _CONTRAST_FLOOR**2)
