"""A pyramid network that also finds small, fast objects, and that is cheap at its finest level.

As in recurrent.py, a pass warps the second frame and encodes it again. The coarse levels share their layers,
and each of their passes first chooses among other flows. Level 2 has layers of its own, for the detail.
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
from flowtrain.models.far.layers import Head, Pointwise
from flowtrain.models.far.refiner import Level, Refiner
from flowtrain.models.far.search import Describer, Matches, extended, search
from flowtrain.models.guesses import Choices, Flows, Scores
from flowtrain.models.matching import coarsest_level, zero_flow
from flowtrain.models.propagation import upsampling_head
from flowtrain.ops.layers import concatenate, recomputable
from flowtrain.ops.stencils import blurred, enlarged, halved, smoothly_halved

_FINE = 2  # the last level with a cost volume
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
    passes: int = 2  # at each coarse level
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


class PWCNetFar(FlowNetwork):
    config: FarConfig
    inference_bytes_per_pixel = 280

    def __init__(self, config: FarConfig | None = None, backend: str = "auto", **settings: Any) -> None:
        config = replace(config or FarConfig(), **settings)
        super().__init__(config, backend)
        features, width = config.features, config.width
        self.summary = Pointwise(SUMMARY, width)
        self.handover = Pointwise(width, config.polish_width)
        blocks.initialize(self)
        with torch.no_grad():
            self.summary.weight.mul_(0.05)
            self.handover.weight.mul_(0.3)
        self.describer = Describer(features + 6, config.descriptor)
        self.chooser = Chooser(width)
        self.coarse = Refiner(features, width, config.dilations)
        self.fine = Refiner(features, width, config.dilations)
        self.upsampler = _upsampler(width + 3 + features)
        self.polisher = polish.Polisher(config.polish_width)
        self.last_upsampler = _upsampler(config.polish_width)

    def forward(self, first: Tensor, second: Tensor) -> Tensor | list[Tensor]:
        ours, theirs = self.encode_pair(first, second)
        flows, estimate = Flows(), None
        for level in range(self.levels(*first.shape[2:])[0], _FINE, -1):  # From coarse to fine.
            estimate = self.match(level, ours, theirs, estimate, flows)
        assert estimate is not None
        flow, hidden = self.sharpen(ours, theirs, estimate, flows)

        frames = [polish.Frame(one["grain"], one["colour", 1]) for one in (ours, theirs)]
        known = polish.reference(*frames)
        for _ in range(self.config.polish_passes):
            flows.append(2 * flow)
            flow, hidden = self.polisher(*frames, known, flow.detach(), hidden)
        flows.append(maps.convex_doubled(flow, self.last_upsampler(hidden), frames[0].grain).contiguous())
        return flows if self.training else flows[-1]

    def match(
        self, level: int, ours: Pyramid, theirs: Pyramid, coarser: Estimate | None, flows: Flows
    ) -> Estimate:
        """One coarse level. It adds each of its flows to `flows`."""
        image, other = ours["image", level], theirs["image", level]
        colour, _ = colours = ours["colour", level], theirs["colour", level]
        features = ours["features", level] if ("features", level) in ours else self.coarse.encoder(image)
        given, _, context = self.coarse.describe(image, other, colour, features)
        flow, hidden, matches = zero_flow(colour), None, None
        if coarser is not None:
            flow, hidden = enlarged(2 * coarser.flow, colour), enlarged(coarser.hidden, colour)
        if ("descriptors", level) in ours:
            matches = self._search(level, ours, theirs, flows)
            if coarser is not None and coarser.shift is not None:
                matches = extended(matches, coarser.shift)

        # The flow is always detached, so that each part learns to mend whatever it is given.
        for turn in range(self.config.passes):
            state = context if hidden is None else self.coarse.recall(hidden).add_(context)
            if matches is not None:
                choice = self.chooser(flow.detach(), state, given.looks, colours, matches, turn, self.backend)
                flow, state = choice.flow, self.summary(choice.summary).add_(state)
                flows.append(flow * 2**level)
                flows.choices.append(Choices(level, choice.candidates, choice.logits))
            flow, hidden = self.refine(given, state, flow.detach(), layers=self.coarse)
            flows.append(flow * 2**level)
        assert hidden is not None
        return Estimate(flow, hidden, matches.shift if matches else None)

    def _search(self, level: int, ours: Pyramid, theirs: Pyramid, flows: Flows) -> Matches:
        """The cost volume is large, and only the loss needs it afterwards."""
        descriptors = ours["descriptors", level], theirs["descriptors", level]
        matches, volume = search(*descriptors, self.config.search_radius, self.backend)
        if self.training:
            flows.scores.append(Scores(level, volume))
        return matches

    def sharpen(
        self, ours: Pyramid, theirs: Pyramid, coarser: Estimate, flows: Flows
    ) -> tuple[Tensor, Tensor]:
        """Level 2. Returns the flow and the state that the polisher starts from, at level 1."""
        image, other, colour = ours["image", _FINE], theirs["image", _FINE], ours["colour", _FINE]
        given, appearance, state = self.fine.describe(image, other, colour, self.fine.encoder(image))
        state = self.fine.recall(enlarged(coarser.hidden, colour)).add_(state)
        flow, hidden = self.refine(
            given, state, enlarged(2 * coarser.flow.detach(), colour), layers=self.fine
        )
        del given, state  # Memory peaks at this level and the next.
        flows.append(flow * 2**_FINE)
        flow = maps.convex_doubled(flow, self.upsampler(concatenate(hidden, appearance)), ours["colour", 1])
        return flow, enlarged(self.handover(hidden), flow)

    @recomputable
    def refine(self, level: Level, state: Tensor, flow: Tensor, *, layers: Refiner) -> tuple[Tensor, Tensor]:
        """Warp the second image, encode it, match it with the first's features, decode, and fit planes."""
        return layers(level, state, flow, self.backend)

    def encode(self, frames: Tensor, coarsest_level: int) -> Pyramid:
        """A level's image has twice the size of its maps, since the encoder halves it."""
        image = smoothly_halved(frames)
        brightness, coarse = frames.mean(1, keepdim=True), blurred(image.mean(1, keepdim=True))
        pyramid: Pyramid = {"grain": brightness - enlarged(coarse, frames)}
        pyramid["colour", 1] = halved(frames)
        for level in range(_FINE, coarsest_level + 1):
            pyramid["colour", level] = colour = halved(image)
            pyramid["image", level] = _local_contrast(image, colour)
            if _is_searched(level, *frames.shape[2:]):
                pyramid["features", level] = features = self.coarse.encoder(pyramid["image", level])
                pyramid["descriptors", level] = self.describer(features, maps.tint(colour), 4 * colour - 2)
            image = smoothly_halved(image)
        return pyramid

    def levels(self, height: int, width: int) -> list[int]:
        """A level comes once for each pass over it, and once more for each choice."""
        coarse = [
            level
            for level in range(coarsest_level(height, width, _FINE + 1, _SMALLEST_MAP), _FINE, -1)
            for _ in range(self.config.passes * (1 + _is_searched(level, height, width)))
        ]
        return [*coarse, _FINE, *[1] * self.config.polish_passes, 0]

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """Frames are not resized, which would blur them."""
        return height, width


def _is_searched(level: int, height: int, width: int) -> bool:
    return level == _FINE + 1 or (level > _FINE and min(height, width) >= _SMALLEST_SEARCHED_MAP * 2**level)


def _upsampler(inputs: int) -> Head:
    head = Head(inputs, 9 * 4)
    head.load_state_dict(upsampling_head(inputs, 2).state_dict())
    return head


def _local_contrast(image: Tensor, colour: Tensor) -> Tensor:
    """Removes local brightness and contrast. Statistics of the whole frame would depend on its size."""
    texture = image - enlarged(halved(colour), image, 4)
    variance = blurred(halved(maps.mean_square(texture)))
    return texture * enlarged(torch.rsqrt(variance + _CONTRAST_FLOOR**2), image, 4)
