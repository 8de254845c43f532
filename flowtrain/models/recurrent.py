"""The small network, refined: one decoder passes over each level several times, and keeps a hidden state.

As in small.py, no layer knows the level, the frame's size or the flow's absolute value. It warps the second
frame and not its features: a match is then centred and undistorted, which gives sub-pixel accuracy.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, leaky_relu_, pad

from flowtrain.errors import require
from flowtrain.models import blocks
from flowtrain.models.base import FlowNetwork, Pyramid, resize
from flowtrain.models.blocks import local_mean, upsample
from flowtrain.models.matching import MatchingDecoder, coarsest_level, lands_inside, zero_flow
from flowtrain.models.propagation import convex_upsample, inpaint, upsampling_head
from flowtrain.models.small import SmallConfig
from flowtrain.ops.correlation import correlation
from flowtrain.ops.dense import SLOPE
from flowtrain.ops.layers import Conv, Sequential, concatenate, recomputable, residual
from flowtrain.ops.warp import pixel_grid, sample

FINEST_LEVEL = 1  # The encoder halves its input.
_SMALLEST_MAP = 4
_MEAN_SIZE = 7  # The decoder sees the flow less its mean over a window of this size.
_ENOUGH_TEXTURE = 0.25  # After _local_contrast, one and a half grey levels of detail have this mean square.
_CONTRAST_FLOOR = 0.01  # It keeps noise from being amplified.


@dataclass
class RecurrentConfig(SmallConfig):
    name: str = "pwcnet_recurrent"
    widths: list[int] = field(default_factory=lambda: [48, 48, 48, 48])
    dilations: list[int] = field(default_factory=lambda: [1, 2, 4])
    passes: int = 2  # at each level but the finest, which has one
    inference_passes: int = 3
    smooth_pyramid: bool = False
    finest_inference_passes: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("passes", "inference_passes", "finest_inference_passes"):
            require(1 <= getattr(self, key) <= 64, f"model.{key}", "from 1 to 64", getattr(self, key))


class PWCNetRecurrent(FlowNetwork):
    config: RecurrentConfig

    def __init__(self, config: RecurrentConfig | None = None, backend: str = "auto", **settings: Any) -> None:
        config = replace(config or RecurrentConfig(), **settings)
        super().__init__(config, backend)
        features = config.features
        self.inference_bytes_per_pixel = 200 + 10 * features
        self.encoder = Sequential(
            blocks.conv(3, 16, stride=2),
            blocks.conv_stack(16, [features] * 2, [1, 1]),
            Conv(features, features),
        )
        blocks.initialize(self.encoder)
        self.decoder = RecurrentDecoder(config)
        self.upsampler = upsampling_head(config.widths[-1] + 3 + features, 2)

    def forward(self, first: Tensor, second: Tensor) -> Tensor | list[Tensor]:
        first_pyramid, second_pyramid = self.encode_pair(first, second)
        levels = self.levels(*first.shape[2:])
        minds_texture = self.config.normalize_features and not self.training
        flows: list[Tensor] = []
        flow, hidden = zero_flow(first_pyramid["colour", levels[0]]), None

        for level in range(levels[0], FINEST_LEVEL - 1, -1):  # From coarse to fine.
            features, context = self.describe(first_pyramid["image", level], first_pyramid["colour", level])
            if hidden is not None:
                flow, hidden = 2 * upsample(flow.detach()), upsample(hidden)
            texture = _texture(first_pyramid["image", level]) if minds_texture else None

            for _ in range(levels.count(level)):
                given = flow.detach()  # Each pass learns to mend whatever it is given.
                flow, hidden = self.refine(features, context, second_pyramid["image", level], given, hidden)
                if texture is not None:
                    flow, hidden = _hold_still_without_texture(given, flow, hidden, texture)
                flows.append(flow * 2**level)

        assert hidden is not None
        if texture is not None:  # A clipped sky is wider than any training crop, and keeps coarse errors.
            flows[-1] = inpaint(flows[-1], texture)
        flows.append(convex_upsample(flows[-1], self.upsampler(concatenate(hidden, context)), 2))
        return self.output(flows, *first.shape[2:])

    @recomputable
    def refine(
        self, features: Tensor, context: Tensor, second: Tensor, flow: Tensor, hidden: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """One pass: warp the second image, encode it, match it with the first's features, and decode."""
        cost = self.cost_volume(features, self.normalize(self.encoder(self.warp(second, flow))))
        return self.decoder(cost, context, flow, hidden)

    @recomputable
    def describe(self, image: Tensor, colour: Tensor) -> tuple[Tensor, Tensor]:
        """The first frame's features for matching, and the context that the decoder sees in every pass."""
        features = self.encoder(image)
        return self.normalize(features), concatenate(colour, features)

    def encode(self, frames: Tensor, coarsest_level: int) -> Pyramid:
        """Each level has the image that the encoder reads, and its local colour at half that size."""
        pyramid = {}
        for level in range(FINEST_LEVEL, coarsest_level + 1):
            halved = avg_pool2d(frames, 2)
            pyramid["colour", level] = (8 * (halved - local_mean(halved, 7))).tanh()
            pyramid["image", level] = _local_contrast(frames) if self.config.normalize_features else frames
            frames = _smoothly_halved(frames) if self.config.smooth_pyramid else halved
        return pyramid

    def normalize(self, features: Tensor) -> Tensor:
        return blocks.rms_normalize(features) if self.config.normalize_features else features

    def warp(self, image: Tensor, flow: Tensor) -> Tensor:
        """The flow has half the image's size, and is in pixels of that size."""
        return sample(image, pixel_grid(image.shape[2], image.shape[3], flow) + 2 * upsample(flow))

    def cost_volume(self, first: Tensor, second: Tensor) -> Tensor:
        return correlation(first, second, self.config.radius, backend=self.backend)

    def levels(self, height: int, width: int) -> list[int]:
        """A level comes once for each pass over it."""
        coarsest = coarsest_level(height, width, FINEST_LEVEL, _SMALLEST_MAP)
        passes = self.config.passes if self.training else self.config.inference_passes
        finest = [FINEST_LEVEL] * (1 if self.training else self.config.finest_inference_passes)
        return [*(level for level in range(coarsest, FINEST_LEVEL, -1) for _ in range(passes)), *finest, 0]


class RecurrentDecoder(MatchingDecoder):
    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        shifts, widths = (2 * config.radius + 1) ** 2, config.widths
        self.entry = nn.Conv2d(shifts + 2 + 2 + 1 + 3 + config.features, widths[0], 1)
        self.recall = nn.Conv2d(widths[-1], widths[0], 1, bias=False)
        self.body = nn.ModuleList(blocks.conv_stack(widths[0], widths[1:], config.dilations))
        self.add_head(widths[-1], config.radius)
        self.initialize(head_scale=0.05)
        with torch.no_grad():  # These start so small that the hidden state does not grow from pass to pass.
            self.recall.weight.mul_(0.3)
            for weight in self.body.parameters():
                weight.mul_(0.5)

    def forward(
        self, cost: Tensor, context: Tensor, flow: Tensor, last_hidden: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        match = self.soft_argmax(cost, flow.dtype)
        relative_flow = flow - local_mean(flow, _MEAN_SIZE)
        hidden = self.entry(concatenate(cost, match, relative_flow, lands_inside(flow), context))
        if last_hidden is not None:
            hidden += self.recall(last_hidden)
        hidden = leaky_relu_(hidden, SLOPE)
        for layer in self.body:
            hidden = residual(layer, hidden)
        return self.update_flow(flow, match, hidden), hidden


def _hold_still_without_texture(
    given: Tensor, flow: Tensor, hidden: Tensor, texture: Tensor
) -> tuple[Tensor, Tensor]:
    """Undoes a pass far from any texture, where there is nothing to match and the flow would only drift."""
    may_move = (100 * local_mean(texture, _MEAN_SIZE)).clamp(max=1)
    return given.lerp(flow, may_move), hidden * may_move.to(hidden.dtype)


def _smoothly_halved(image: Tensor) -> Tensor:
    """Filters by 1, 3, 3, 1. A plain mean would turn fine patterns into coarse ones that move another way."""
    image = pad(image, [1, 1, 1, 1], mode="replicate")
    return avg_pool2d(avg_pool2d(avg_pool2d(image, 2, stride=1), 2, stride=1), 2)


def _texture(contrast: Tensor) -> Tensor:
    """How much detail `_local_contrast`'s result has, at half its size: 0 for none, up to 1 for enough."""
    mean_square = local_mean(avg_pool2d(contrast.square().mean(1, keepdim=True), 2), 3)
    return (mean_square / _ENOUGH_TEXTURE).clamp(max=1)


def _local_contrast(frames: Tensor) -> Tensor:
    """Removes local brightness and contrast. Statistics of the whole frame would depend on its size."""
    size = frames.shape[2], frames.shape[3]

    def shrunk(image: Tensor) -> Tensor:
        # Older ONNX runtimes would count a window's overhang as padding.
        return avg_pool2d(image, 4, ceil_mode=True, count_include_pad=False)

    detail = frames - resize(shrunk(frames), size)
    variance = local_mean(shrunk((detail * detail).mean(1, keepdim=True)), 3)
    return detail * torch.rsqrt(resize(variance, size) + _CONTRAST_FLOOR**2)
