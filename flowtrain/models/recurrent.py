"""The small network, refined: one decoder passes over each level several times, and remembers the last pass.

As in small.py, no layer knows the level, the frame's size or the flow's absolute value. It warps the second
frame and not its features: a match is then centred and undistorted, which gives sub-pixel accuracy.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, leaky_relu_, pad

from flowtrain.errors import require
from flowtrain.models import mixing, parts
from flowtrain.models.bands import band_count, in_bands
from flowtrain.models.base import PyramidNetwork, resize
from flowtrain.models.edits import has_hooks, outline
from flowtrain.models.matching import PROPAGATION_DISTANCES, MatchingDecoder, coarsest_level
from flowtrain.models.small import SmallConfig
from flowtrain.ops.correlation import correlation
from flowtrain.ops.precision import widened
from flowtrain.ops.warp import pixel_grid, sample

FINEST_LEVEL = 1  # the encoder halves a frame
_SMALLEST_MAP = 4
_MEAN_SIZE = 7  # the decoder sees the flow less its mean over so many cells
_ENOUGH_TEXTURE = 0.25  # the mean square that one and a half grey levels of detail have after _local_contrast
_CONTRAST_FLOOR = 0.01  # keeps noise from being amplified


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


class RecurrentDecoder(MatchingDecoder):
    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        side, widths = 2 * config.radius + 1, config.widths
        self.entry = nn.Conv2d(side * side + 2 + 2 + 1 + 3 + config.features, widths[0], 1)
        self.recall = nn.Conv2d(widths[-1], widths[0], 1, bias=False)
        self.body = nn.ModuleList(parts.conv_stack(widths[0], widths[1:], config.dilations))
        self.add_head(widths[-1], config.radius)
        parts.initialize(self)
        self.start_gently(0.05)
        with torch.no_grad():
            # Small enough that the memory does not grow from pass to pass.
            for layers, factor in ((self.recall, 0.3), (self.body, 0.5)):
                for weight in layers.parameters():
                    weight.mul_(factor)
        self._reach = _MEAN_SIZE // 2 + sum(config.dilations) + sum(PROPAGATION_DISTANCES)
        self._widest = 3 * self.entry.in_channels + 3 * max(widths)  # about what is alive at once
        self._as_made = outline(self)

    def forward(
        self, cost: Tensor, guide: Tensor, flow: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`guide` holds the first frame's colour and features."""
        inputs = [cost, guide, flow, _lands_inside(flow), *([] if memory is None else [memory])]
        count = band_count(flow, self._widest, self._reach)
        # A hook expects the whole map, and a changed layer may reach further than a band's margin.
        if count == 1 or has_hooks(self.children()) or outline(self) != self._as_made:
            return self._improve(inputs)
        flow, memory = in_bands(self._improve, inputs, self._reach, count)
        return flow, memory

    def _improve(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        cost, guide, flow, inside, *memory = inputs
        match = self.best_match(cost, flow.dtype)
        clues = torch.cat([cost, match, flow - parts.local_mean(flow, _MEAN_SIZE), inside], 1)
        hidden = self.entry(torch.cat([parts.channels_last(clues), guide], 1))
        hidden = leaky_relu_(hidden + self.recall(memory[0]) if memory else hidden, parts.SLOPE)
        for layer in self.body:
            change = layer(hidden)
            hidden = hidden + change if change.shape == hidden.shape else change
        return self.improved(flow, match, hidden), hidden


class PWCNetRecurrent(PyramidNetwork):
    config: RecurrentConfig

    def __init__(self, config: RecurrentConfig | None = None, backend: str = "auto") -> None:
        super().__init__(config := config or RecurrentConfig(), backend)
        features = config.features
        self.inference_bytes_per_pixel = 200 + 10 * features
        self.encoder = nn.Sequential(
            parts.conv(3, 16, stride=2),
            parts.conv_stack(16, [features] * 2, [1, 1]),
            parts.Conv(features, features),
        )
        parts.initialize(self.encoder)
        self.decoder = RecurrentDecoder(config)
        self.upsampler = nn.Conv2d(config.widths[-1] + 3 + features, mixing.NEIGHBOURS * 4, 1)
        nn.init.zeros_(self.upsampler.weight)
        self.upsampler.bias = nn.Parameter(mixing.smooth_upsampling_logits(2))

    def levels(self, height: int, width: int) -> list[int]:
        """A level comes once for each pass over it."""
        coarsest = coarsest_level(height, width, FINEST_LEVEL, _SMALLEST_MAP)
        passes = self.config.passes if self.training else self.config.inference_passes
        finest = [FINEST_LEVEL] * (1 if self.training else self.config.finest_inference_passes)
        return [*(level for level in range(coarsest, FINEST_LEVEL, -1) for _ in range(passes)), *finest, 0]

    def encode(self, frames: Tensor, levels: list[int]) -> list[Tensor]:
        """For each level, the frames ready for the encoder, then their colour."""
        pyramid = []
        for _ in range(FINEST_LEVEL, levels[0] + 1):
            smaller = avg_pool2d(frames, 2)
            colour = (8 * (smaller - parts.local_mean(smaller, 7))).tanh()
            pyramid.append([_local_contrast(frames) if self.config.normalize_features else frames, colour])
            frames = _smoothly_halved(frames) if self.config.smooth_pyramid else smaller
        return [tensor for level in reversed(pyramid) for tensor in level]

    def decode(self, firsts: list[Tensor], seconds: list[Tensor], levels: list[int]) -> list[Tensor]:
        flows: list[Tensor] = []
        memory, minds_texture = None, self.config.normalize_features and not self.training
        flow = torch.zeros_like(firsts[1][:, :2], memory_format=torch.contiguous_format)
        for number, level in enumerate(range(levels[0], FINEST_LEVEL - 1, -1)):
            first, colour, second = firsts[2 * number], firsts[2 * number + 1], seconds[2 * number]
            features = self.stage(self.encoder, parts.channels_last(first))
            here, guide = self._for_matching(features), torch.cat([parts.channels_last(colour), features], 1)
            if memory is not None:
                flow, memory = 2 * _doubled(flow.detach()), _doubled(memory)
            trust = _texture(widened(first)) if minds_texture else None
            # Far from any texture there is nothing to match, and passes would only drift.
            may_move = None if trust is None else (100 * parts.local_mean(trust, _MEAN_SIZE)).clamp(max=1)
            for _ in range(levels.count(level)):
                before = flow.detach()  # each pass learns to mend whatever it is given
                flow, memory = self.stage(self._pass, here, guide, second, before, memory)
                if may_move is not None:
                    flow = before.to(flow.dtype).lerp(flow, may_move.to(flow.dtype))
                    memory = memory * may_move.to(memory.dtype)
                flows.append(flow * 2**level)
        assert memory is not None
        if trust is not None:
            # A clipped sky is wider than any training crop, and keeps the coarse levels' errors.
            flows[-1] = mixing.fill_in(flows[-1], trust.to(flow.dtype))
        return [*flows, mixing.upsample(flows[-1], widened(self.upsampler(torch.cat([memory, guide], 1))), 2)]

    def _pass(
        self, here: Tensor, guide: Tensor, second: Tensor, flow: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        warped = sample(second, pixel_grid(second.shape[2], second.shape[3], flow) + 2 * _doubled(flow))
        there = self._for_matching(self.encoder(parts.channels_last(warped)))
        return self.decoder(
            correlation(here, there, self.config.radius, backend=self.backend), guide, flow, memory
        )

    def _for_matching(self, features: Tensor) -> Tensor:
        return parts.unit_spread(features) if self.config.normalize_features else features


def _doubled(image: Tensor) -> Tensor:
    return interpolate(image, scale_factor=2, mode="bilinear")


def _smoothly_halved(image: Tensor) -> Tensor:
    """By weights of 1, 3, 3, 1. A plain mean turns fine patterns into coarse ones that move another way."""
    image = pad(image, [1, 1, 1, 1], mode="replicate")
    return avg_pool2d(avg_pool2d(avg_pool2d(image, 2, stride=1), 2, stride=1), 2)


def _texture(contrast: Tensor) -> Tensor:
    """From `_local_contrast`'s result, at half its size: 0 for no detail at all, up to 1 for enough."""
    mean_square = parts.local_mean(avg_pool2d(contrast.square().mean(1, keepdim=True), 2), 3)
    return (mean_square / _ENOUGH_TEXTURE).clamp(max=1)


def _lands_inside(flow: Tensor) -> Tensor:
    """1 where the flow points into the frame, falling to 0 a pixel outside."""
    height, width = flow.shape[2:]
    x, y = (pixel_grid(height, width, flow) + flow).split(1, dim=1)
    return (torch.minimum(torch.minimum(x, width - 1 - x), torch.minimum(y, height - 1 - y)) + 1).clamp(0, 1)


def _local_contrast(frames: Tensor) -> Tensor:
    """Remove local brightness and contrast. Statistics of the whole frame would depend on its size."""
    size = frames.shape[2], frames.shape[3]

    def shrunk(image: Tensor) -> Tensor:
        # Older ONNX runtimes would count a window's overhang as padding.
        return avg_pool2d(image, 4, ceil_mode=True, count_include_pad=False)

    detail = frames - resize(shrunk(frames), size)
    variance = parts.local_mean(shrunk((detail * detail).mean(1, keepdim=True)), 3)
    return detail * torch.rsqrt(resize(variance, size) + _CONTRAST_FLOOR**2)
