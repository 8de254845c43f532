"""Flow and its error as colour. The colour wheel runs on the device that holds the flow."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from flowtrain.data.io.flow_formats import UNKNOWN_FROM
from flowtrain.data.sample import Flow, Frame, Mask, Sample
from flowtrain.errors import FlowtrainError, require, require_choice

# Where each wheel shows red, yellow, green, cyan, blue, magenta and red again, which is a full turn.
# Middlebury's (Baker et al., IJCV 2011) is the one in most papers.
WHEELS = {"middlebury": (0, 15, 21, 25, 36, 49, 55), "even": (0, 1, 2, 3, 4, 5, 6)}
_FULL_COLOUR_QUANTILE = 0.99
_ERROR_OCTAVES = (-3, 6)  # 1/8 to 64 px
_CAPTION_HEIGHT = 22


@dataclass
class ColourConfig:
    wheel: str = "middlebury"
    max_flow: float | None = None  # the length that gets full colour; None adapts it to the flow

    def __post_init__(self) -> None:
        require_choice("wheel", self.wheel, list(WHEELS))
        require(self.max_flow is None or self.max_flow > 0, "max_flow", "above 0", self.max_flow)


def flow_to_colour(
    flow: Any, valid: Any = None, *, max_flow: float | None = None, wheel: str = "middlebury"
) -> Any:
    """Draw (H, W, 2) or (2, H, W) flow, or a batch of either, as uint8 RGB in the same layout.

    An array gives an array and a tensor a tensor. A pixel is black if it is not `valid`, or not finite.
    `max_flow` is the length in pixels that gets full colour, and by default suits the whole batch.
    """
    ColourConfig(wheel, max_flow)
    if not isinstance(flow, Tensor | np.ndarray):
        raise FlowtrainError(
            f"flow_to_colour expects an array or a tensor, got a {type(flow).__name__}; "
            "for a file, call flow_to_colour(*read_flow(path))"
        )
    is_tensor = isinstance(flow, Tensor)
    vectors = flow.detach().float() if isinstance(flow, Tensor) else _as_tensor(flow)
    shape = tuple(vectors.shape)
    if len(shape) not in (3, 4) or 2 not in (shape[-3], shape[-1]):
        raise FlowtrainError(f"flow_to_colour expects (H, W, 2), (2, H, W) or a batch of them, got {shape}")
    channels = -3 if shape[-3] == 2 and (is_tensor or shape[-1] != 2) else -1
    vectors = vectors.movedim(channels, -1)
    known = (vectors.abs() < UNKNOWN_FROM).all(-1)
    if valid is not None:
        mask = (valid if isinstance(valid, Tensor) else _as_tensor(valid)).to(known.device, torch.bool)
        if mask.squeeze().shape != known.squeeze().shape:
            raise FlowtrainError(
                f"flow_to_colour expects a mask of {tuple(known.shape)}, got {tuple(mask.shape)}"
            )
        known &= mask.reshape(known.shape)
    colours = colours_of(vectors, max_flow or colour_scale(vectors[known]), wheel) * known[..., None]
    colours = colours.movedim(-1, channels).contiguous()
    return colours if is_tensor else colours.numpy()


def colours_of(flow: Tensor, full_colour_pixels: float, wheel: str) -> Tensor:
    """Colour (H, W, 2) flow as (H, W, 3) uint8 RGB.

    Hue is the direction (red is rightward), and saturation the length. No motion is white.
    """
    red, yellow, green, cyan, blue, magenta, turn = WHEELS[wheel]
    u, v = flow.unbind(-1)
    hue = torch.atan2(-v, -u).mul_(turn / (2 * math.pi)).add_(turn / 2)  # from 0 to `turn`, with no modulo
    depth = torch.hypot(u, v).div_(full_colour_pixels).clamp_(max=1).mul_(255)

    def trapezoid(rises: int, is_full: int, falls: int, is_zero: int) -> Tensor:
        rising, falling = (hue - rises).div_(is_full - rises), (hue - is_zero).div_(falls - is_zero)
        return rising.clamp_(max=falling).clamp_(0, 1)

    # These say how far each channel of the full colour is below white, from 0 to -1.
    offsets = (
        trapezoid(yellow, green, blue, magenta).neg_(),
        trapezoid(red, yellow, cyan, blue).sub_(1),
        trapezoid(green, cyan, magenta, turn).sub_(1),
    )
    return torch.stack([offset.mul_(depth).add_(255).round_().byte() for offset in offsets], -1)


def colour_scale(vectors: Tensor) -> float:
    """Return the length that gets full colour: the 99th percentile of (..., 2) vectors, and at least 1."""
    lengths = torch.hypot(*vectors.unbind(-1)).flatten()
    if not len(lengths):
        return 1.0
    below, fraction = divmod(_FULL_COLOUR_QUANTILE * (len(lengths) - 1), 1)
    # torch.quantile sorts everything and refuses over 16M values, and kthvalue is slow on a GPU. The longest
    # 2% are taken first, because for under 1/64 the CPU's topk uses a heap, which is slow on smooth flow.
    longest = lengths.topk(min(len(lengths) // 50 + 2, len(lengths)), sorted=False).values
    around = longest.topk(len(lengths) - int(below)).values[-2:].tolist()
    return max(float(around[-1] + fraction * (around[0] - around[-1])), 1.0)


class SteadyScale:
    """The length that gets full colour along a sequence, where a scale for each flow would flicker.

    A scale stays once two flows in a row have reached it. One alone, as at a cut, does not pale the rest.
    """

    def __init__(self, fixed_pixels: float | None) -> None:
        self._is_fixed, self.pixels = fixed_pixels is not None, fixed_pixels or 0.0
        self._count, self._last, self._lasting = 0, 0.0, 0.0

    def follow(self, vectors: Tensor) -> float:
        """Take in the next flow, and return its scale."""
        if not self._is_fixed:
            before, self._last = self._last, colour_scale(vectors)
            self._lasting = max(self._lasting, min(before, self._last))
            self.pixels = max(self._lasting, self._last)
            self._count += 1
        return self.pixels

    def describe(self, what: str) -> str:
        ending = " by the end; max_flow=N fixes it for all pairs" if self._count > 1 else ""
        return f"{what} is {self.pixels:.1f} px{ending}"


def comparison_panels(sample: Sample, estimate: Flow) -> list[Frame]:
    """Draw the first frame, the estimate and the ground truth (black where unknown), on one scale."""
    scale = _truth_scale(sample)
    estimated = colours_of(_as_tensor(estimate), scale, "middlebury").numpy()
    truth = colours_of(_as_tensor(sample.flow), scale, "middlebury").numpy()
    return [sample.first, estimated, truth * sample.valid[..., None]]


def error_sheet(sample: Sample, estimate: Flow, title: str) -> Frame:
    """Draw the three comparison panels and the error, two by two, with captions."""
    frame, estimated, truth = comparison_panels(sample, estimate)
    error = _error_to_colour(estimate - sample.flow, sample.valid)
    panels = [
        _captioned(frame, title),
        _captioned(error, "error: blue 1/8 px, green 3, red 64"),
        _captioned(estimated, "estimate"),
        _captioned(truth, f"ground truth: full colour at {_truth_scale(sample):.1f} px"),
    ]
    return np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:])])


def _truth_scale(sample: Sample) -> float:
    return colour_scale(_as_tensor(sample.flow[sample.valid]))


def _as_tensor(flow: Flow) -> Tensor:
    return torch.from_numpy(np.array(flow, np.float32))  # a copy: torch takes no reversed or read-only array


def _error_to_colour(difference: Flow, valid: Mask) -> Frame:
    octaves = np.log2(np.maximum(np.hypot(difference[..., 0], difference[..., 1]), 1e-6))
    levels = np.interp(octaves, _ERROR_OCTAVES, (20, 235)).astype(np.uint8)  # the map's ends are near black
    return np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1] * valid[..., None], np.uint8)


def _captioned(panel: Frame, text: str) -> Frame:
    strip = np.zeros((_CAPTION_HEIGHT, panel.shape[1], 3), np.uint8)
    plain = text.encode("ascii", "replace").decode()
    cv2.putText(strip, plain, (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    return np.vstack([strip, panel])
