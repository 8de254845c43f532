"""A pyramid network that also finds small, fast objects, and that is cheap at its finest level.

As in recurrent.py, one encoder and one decoder serve every level, and a pass warps the second frame and
encodes it again. Each pass also chooses among other flows first, and fits planes to the result afterwards.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowtrain.errors import require
from flowtrain.models import blocks
from flowtrain.models.base import FlowNetwork, ModelConfig, Pyramid
from flowtrain.models.far import maps, polish
from flowtrain.models.far.choice import SUMMARY, Chooser
from flowtrain.models.far.decoder import RADIUS, Decoder
from flowtrain.models.far.layers import EMBEDDING, Head, Pointwise
from flowtrain.models.far.plane_fit import PlaneFit
from flowtrain.models.far.search import Describer, Matches, extended, search
from flowtrain.models.guesses import Choices, Flows, Scores
from flowtrain.models.matching import coarsest_level, zero_flow
from flowtrain.models.propagation import upsampling_head
from flowtrain.ops.correlation import correlation
from flowtrain.ops.layers import Conv, Sequential, concatenate, recomputable
from flowtrain.ops.stencils import blurred, displaced, enlarged, halved, smoothly_halved

_FINEST_MATCHED = 2  # the last level with a cost volume
_SMALLEST_MAP = 4
_SMALLEST_SEARCHED_MAP = 8  # On a smaller one, the decoder's own window covers nearly all of it.
_CONTRAST_FLOOR = 0.01  # It keeps noise from being amplified.


@dataclass
class FarConfig(ModelConfig):
    name: str = "pwcnet_far"
    normalize_features: bool = True
    features: int = 32
    width: int = 64  # of the decoder
    dilations: list[int] = field(default_factory=lambda: [1, 2, 4, 1])
    passes: int = 2  # at each level but the last
    descriptor: int = 48
    search_radius: int = 14
    polish_width: int = 16
    polish_passes: int = 2

    def __post_init__(self) -> None:
        require(self.name == type(self).name, "model.name", "left alone (choose with model=)", self.name)
        require(self.normalize_features, "model.normalize_features", "true for this network", False)
        require(min(self.dilations, default=1) >= 1, "model.dilations", "positive", self.dilations)
        for key in ("features", "width", "descriptor", "polish_width"):
            require(getattr(self, key) >= 2, f"model.{key}", "2 or more", getattr(self, key))
        for key in ("passes", "search_radius", "polish_passes"):
            require(1 <= getattr(self, key) <= 64, f"model.{key}", "from 1 to 64", getattr(self, key))


class Estimate(NamedTuple):
    """What a level hands to the next."""

    flow: Tensor  # in pixels of the level
    hidden: Tensor  # the decoder's last layer
    shift: Tensor | None  # the wide search's best
    summary: Tensor | None  # of the latest choice
    appearance: Tensor  # of the first frame


class PWCNetFar(FlowNetwork):
    config: FarConfig
    inference_bytes_per_pixel = 280

    def __init__(self, config: FarConfig | None = None, backend: str = "auto", **settings: Any) -> None:
        config = replace(config or FarConfig(), **settings)
        super().__init__(config, backend)
        features, width = config.features, config.width
        self.encoder = Sequential(
            blocks.conv(3, 16, stride=2),
            blocks.conv_stack(16, [features] * 2, [1, 1]),
            Conv(features, features),
        )
        self.context = Pointwise(3 + features + 2, width)
        self.recall = Pointwise(width, width, bias=False)
        self.summary = Pointwise(SUMMARY, width)
        self.looks = Head(3, EMBEDDING)
        self.handover = Pointwise(width, config.polish_width)
        blocks.initialize(self)
        with torch.no_grad():
            self.recall.weight.mul_(0.3)
            self.summary.weight.mul_(0.05)
            self.handover.weight.mul_(0.3)
            self.looks.weight.mul_(2)
        self.describer = Describer(features + 6, config.descriptor)
        self.chooser = Chooser(width)
        self.decoder = Decoder(width, config.dilations)
        self.plane_fit = PlaneFit(width)
        self.upsampler = _upsampler(width + 3 + features)
        self.polisher = polish.Polisher(config.polish_width)
        self.last_upsampler = _upsampler(config.polish_width)

    def forward(self, first: Tensor, second: Tensor) -> Tensor | list[Tensor]:
        ours, theirs = self.encode_pair(first, second)
        flows, estimate = Flows(), None
        for level in range(self.levels(*first.shape[2:])[0], _FINEST_MATCHED - 1, -1):  # From coarse to fine.
            estimate = self.match(level, ours, theirs, estimate, flows)
        assert estimate is not None

        frames = [polish.Frame(one["grain"], one["colour", 1]) for one in (ours, theirs)]
        logits = self.upsampler(concatenate(estimate.hidden, estimate.appearance))
        flow = maps.convex_doubled(estimate.flow, logits, frames[0].colour)
        hidden, known = enlarged(self.handover(estimate.hidden), flow), polish.reference(*frames)
        del estimate, logits  # The next maps are the largest.
        for _ in range(self.config.polish_passes):
            flows.append(2 * flow)
            flow, hidden = self.polisher(*frames, known, flow.detach(), hidden)
        flows.append(maps.convex_doubled(flow, self.last_upsampler(hidden), frames[0].grain).contiguous())
        return flows if self.training else flows[-1]

    def match(
        self, level: int, ours: Pyramid, theirs: Pyramid, coarser: Estimate | None, flows: Flows
    ) -> Estimate:
        """One level. It adds each of its flows to `flows`."""
        image, other = ours["image", level], theirs["image", level]
        colour, _ = colours = ours["colour", level], theirs["colour", level]
        features = ours["features", level] if ("features", level) in ours else self.encoder(image)
        appearance, looks = concatenate(maps.tint(colour), features), self.looks(colour)
        context = self.context(concatenate(appearance, _stillness_cues(image, other)))
        features = blocks.rms_normalize(features)
        flow, hidden, summary, matches = zero_flow(colour), None, None, None
        if coarser is not None:
            flow, hidden = enlarged(2 * coarser.flow, colour), enlarged(coarser.hidden, colour)
        if ("descriptors", level) in ours:
            matches = self._search(level, ours, theirs, flows)
            if coarser is not None and coarser.shift is not None and not self.training:
                matches = extended(matches, coarser.shift)  # No motion in a training crop is so large.
        elif coarser is not None and coarser.summary is not None:  # The decoder has learned to expect one.
            summary = enlarged(coarser.summary, colour)

        # The flow is always detached, so that each part learns to mend whatever it is given.
        for turn in range(self._passes(level)):
            state = context if hidden is None else self.recall(hidden).add_(context)
            hidden = None  # Memory peaks in `refine`, which needs only the state.
            if matches is not None:
                choice = self.chooser(flow.detach(), state, looks, colours, matches, turn, self.backend)
                flow, summary = choice.flow, choice.summary
                flows.append(flow * 2**level)
                flows.choices.append(Choices(level, choice.candidates, choice.logits))
            state = state if summary is None else self.summary(summary).add_(state)
            flow, hidden = self.refine(features, other, looks, state, flow.detach())
            flows.append(flow * 2**level)
        assert hidden is not None
        return Estimate(flow, hidden, matches.shift if matches else None, summary, appearance)

    def _search(self, level: int, ours: Pyramid, theirs: Pyramid, flows: Flows) -> Matches:
        """The cost volume is large, and only the loss needs it afterwards."""
        descriptors = ours["descriptors", level], theirs["descriptors", level]
        matches, volume = search(*descriptors, self.config.search_radius, self.backend)
        if self.training:
            flows.scores.append(Scores(level, volume))
        return matches

    @recomputable
    def refine(
        self, features: Tensor, second: Tensor, looks: Tensor, state: Tensor, flow: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Warp the second image, encode it, match it with the first's features, decode, and fit planes."""
        warped = blocks.rms_normalize(self.encoder(displaced(second, enlarged(2 * flow, second))))
        flow, hidden = self.decoder(correlation(features, warped, RADIUS, backend=self.backend), state, flow)
        return self.plane_fit(flow, hidden, looks, self.backend), hidden

    def encode(self, frames: Tensor, coarsest_level: int) -> Pyramid:
        """A level's image has twice the size of its maps, since the encoder halves it."""
        image = smoothly_halved(frames)
        brightness, coarse = frames.mean(1, keepdim=True), blurred(image.mean(1, keepdim=True))
        pyramid: Pyramid = {"grain": brightness - enlarged(coarse, frames)}
        pyramid["colour", 1] = halved(frames)
        for level in range(_FINEST_MATCHED, coarsest_level + 1):
            pyramid["colour", level] = colour = halved(image)
            pyramid["image", level] = _local_contrast(image, colour)
            if self._is_searched(level, *frames.shape[2:]):
                pyramid["features", level] = features = self.encoder(pyramid["image", level])
                pyramid["descriptors", level] = self.describer(features, maps.tint(colour), 4 * colour - 2)
            image = smoothly_halved(image)
        return pyramid

    def levels(self, height: int, width: int) -> list[int]:
        """A level comes once for each pass over it, and once more for each choice."""
        coarsest = coarsest_level(height, width, _FINEST_MATCHED + 1, _SMALLEST_MAP)
        matched = [
            level
            for level in range(coarsest, _FINEST_MATCHED - 1, -1)
            for _ in range(self._passes(level) * (1 + self._is_searched(level, height, width)))
        ]
        return [*matched, *[1] * self.config.polish_passes, 0]

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """Frames are not resized, which would blur them."""
        return height, width

    def _finest_searched(self) -> int:
        """Training searches one level further, with the same weights, so its crops can be half as wide."""
        return _FINEST_MATCHED if self.training else _FINEST_MATCHED + 1

    def _is_searched(self, level: int, height: int, width: int) -> bool:
        finest, is_large = self._finest_searched(), min(height, width) >= _SMALLEST_SEARCHED_MAP * 2**level
        return level == finest or (level > finest and is_large)

    def _passes(self, level: int) -> int:
        return self.config.passes if level >= self._finest_searched() else 1


def _upsampler(inputs: int) -> Head:
    head = Head(inputs, 9 * 4)
    head.load_state_dict(upsampling_head(inputs, 2).state_dict())
    return head


def _stillness_cues(first: Tensor, second: Tensor) -> Tensor:
    """How much texture there is, and how much of it changes if nothing moves."""
    squares = torch.cat([maps.mean_square(first), maps.mean_square(first - second)], 1)
    return 0.3 * (squares + 1e-3).log() + 0.5


def _local_contrast(image: Tensor, colour: Tensor) -> Tensor:
    """Removes local brightness and contrast. Statistics of the whole frame would depend on its size."""
    texture = image - enlarged(halved(colour), image, 4)
    variance = blurred(halved(maps.mean_square(texture)))
    return texture * enlarged(torch.rsqrt(variance + _CONTRAST_FLOOR**2), image, 4)
