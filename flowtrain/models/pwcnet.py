"""PWC-Net (Sun, Yang, Liu and Kautz, CVPR 2018), as released: 9,374,274 parameters."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, leaky_relu_, pixel_shuffle

from flowtrain.errors import require
from flowtrain.models import parts
from flowtrain.models.bands import band_count, in_bands
from flowtrain.models.base import ModelConfig, PyramidNetwork
from flowtrain.models.edits import has_hooks, outline
from flowtrain.ops import routes
from flowtrain.ops.correlation import correlation
from flowtrain.ops.precision import is_autocast, widened, without_autocast
from flowtrain.ops.split_dense import Filters, before_pixel_shuffle, read_dense_block
from flowtrain.ops.warp import EDGE_TOLERANCE, warp

CHANNELS = (3, 16, 32, 64, 96, 128, 196)  # of the frame, and of levels 1 to 6
LEVELS = (6, 5, 4, 3, 2)
RADIUS = 4
FLOW_UNIT = 20.0  # at every level, the layers see flow in units of this many full-size pixels
_REACH = 6  # rows: of the five dense layers, and then the head or the context's first layer
_WIDEST = 565  # channels, of the finest level's dense block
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
        takes_parts = type(self.dense) is parts.DenseBlock and not has_hooks([self.dense])
        features = self.dense(*inputs) if takes_parts else self.dense(torch.cat(inputs, 1))
        if (
            len(inputs) > 1
            and is_autocast(features)
            and type(self.head) is parts.Conv
            and self.head.keeps_the_size()
            and not has_hooks([self.head])
        ):
            return self._mixed_head(features, inputs[-2]), features
        return widened(self.head(features)), features

    def read(self, inputs: list[Tensor], reader: Any) -> tuple[Tensor, Tensor]:
        """As `forward`, but with what `reader` makes of the features: `up_features`, or a 3x3 convolution."""
        is_transposed = isinstance(reader, nn.ConvTranspose2d)
        is_mixed = len(inputs) > 1 and is_autocast(inputs[0])
        of_features, of_flow = self._split_head() if is_mixed else (self.head.weight, None)
        assert self.head.bias is not None
        change, result = read_dense_block(
            inputs,
            self.dense.filters(),
            parts.SLOPE,
            [
                Filters(of_features, self.head.bias),
                (before_pixel_shuffle if is_transposed else Filters)(reader.weight, reader.bias),
            ],
        )
        flow = widened(change) if of_flow is None else _wide_convolution(inputs[-2], of_flow) + change
        return flow, pixel_shuffle(result, 2) if is_transposed else result

    def upsample_flow(self, flow: Tensor) -> Tensor:
        with without_autocast(flow):
            finer = self.up_flow(flow.to(self.up_flow.weight.dtype))
        return widened(finer)

    def _mixed_head(self, features: Tensor, upsampled_flow: Tensor) -> Tensor:
        of_features, of_flow = self._split_head()
        change = conv2d(features, of_features, self.head.bias, padding=1)
        return _wide_convolution(upsampled_flow, of_flow) + change

    def _split_head(self) -> tuple[Tensor, Tensor]:
        """Its weights without those for the flow that it passes on, which must stay out of a narrow type."""
        of_features, of_flow, of_rest = self.head.weight.split([self.head.in_channels - 4, 2, 2], 1)
        return torch.cat([of_features, torch.zeros_like(of_flow), of_rest], 1), of_flow

    @torch.no_grad()
    def start_by_passing_flow_on(self, level: int) -> None:
        """Random heads and upsamplers scramble the flow at every level, which takes long to unlearn."""
        self.head.weight *= _QUIET
        if level != LEVELS[0]:
            self.head.weight[:, -4:-2, 1, 1] = torch.eye(2)  # where the upsampled flow is in the input
        if level != LEVELS[-1]:
            bilinear = torch.tensor([0.25, 0.75, 0.75, 0.25])
            self.up_flow.weight.copy_(torch.eye(2)[:, :, None, None] * bilinear.outer(bilinear))


def _wide_convolution(flow: Tensor, weight: Tensor) -> Tensor:
    with without_autocast(flow):
        return conv2d(flow, weight.to(flow.dtype), padding=1)


class PWCNet(PyramidNetwork):
    """`normalize_features` centres the frames and the features that are correlated; it adds no weights."""

    config: PWCNetConfig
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
        self._as_made = outline(self)

    def levels(self, height: int, width: int) -> list[int]:
        return list(LEVELS)

    def encode(self, frames: Tensor, levels: list[int]) -> list[Tensor]:
        features, pyramid = frames - 0.5 if self.config.normalize_features else frames, []
        if not has_hooks(self.children()):
            features = parts.channels_last(features)
        for level, layers in enumerate(self.pyramid, 1):
            features = self.stage(layers, features)
            if level in levels:
                pyramid.append(features)
        return pyramid[::-1]

    def decode(self, firsts: list[Tensor], seconds: list[Tensor], levels: list[int]) -> list[Tensor]:
        flows: list[Tensor] = []
        from_above: list[Tensor] = []  # upsampled flow and features
        splits = routes.splits_dense_blocks(firsts[0]) and self._is_as_made()
        for level, first, second in zip(levels, firsts, seconds, strict=True):
            flow, *from_above = self.stage(self._refine, level, splits, first, second, *from_above)
            flows.append(flow.contiguous() * FLOW_UNIT)
        return flows

    def _refine(
        self, level: int, splits: bool, first: Tensor, second: Tensor, *from_above: Tensor
    ) -> list[Tensor]:
        """This level's flow, and what it passes to the next."""
        decoder = self.decoders[LEVELS.index(level)]
        assert isinstance(decoder, Decoder)
        guides = [first, *from_above] if from_above else []
        inputs = [self._cost_volume(level, first, second, *from_above[:1]), *guides]
        if level == LEVELS[-1] and (bands := self._bands(first)) > 1:
            return [self._finish_in_bands(decoder, inputs, bands)]
        if splits and level != LEVELS[-1]:
            flow, features = decoder.read(inputs, decoder.up_features)
            return [flow, decoder.upsample_flow(flow), features]
        if splits and self.context is not None:
            first_layer, *layers = self.context[0].children()
            entry, activation = first_layer.children()
            flow, features = decoder.read(inputs, entry)
            for layer in (activation, *layers, self.context[1]):
                features = layer(features)
            return [flow + features]
        flow, features = decoder(inputs)
        if level != LEVELS[-1]:
            return [flow, decoder.upsample_flow(flow), decoder.up_features(features)]
        return [flow if self.context is None else flow + self.context(features)]

    def _is_as_made(self) -> bool:
        """A shortcut would pass over a hook, or a layer that someone has changed."""
        return self._as_made == outline(self) and not has_hooks(self.children())

    def _bands(self, like: Tensor) -> int:
        count = band_count(like, _WIDEST, _REACH)
        return count if count > 1 and self._is_as_made() else 1

    def _finish_in_bands(self, decoder: Decoder, inputs: list[Tensor], bands: int) -> Tensor:
        """The same as the last lines of `_refine`, without ever holding the widest features whole."""
        layers = [] if self.context is None else [*self.context[0].children(), self.context[1]]

        def until_narrow(band: list[Tensor]) -> list[Tensor]:
            flow, features = decoder(band)
            return [flow, *(layer(features) for layer in layers[:1])]

        flow, *context = in_bands(until_narrow, inputs, _REACH, bands)
        inputs.clear()
        for layer in layers[1:]:
            context.append(layer(context.pop()))
        return sum(context, flow)

    def _cost_volume(self, level: int, first: Tensor, second: Tensor, flow: Tensor | None = None) -> Tensor:
        if self.config.normalize_features:
            first, second = parts.normalize_features(first), parts.normalize_features(second)
        if flow is not None:
            second = warp(second, flow * (FLOW_UNIT / 2**level), self.config.warp_tolerance)
        cost = correlation(first, second, RADIUS, backend=self.backend, channels_last=first.stride(1) == 1)
        return leaky_relu_(cost, parts.SLOPE)
