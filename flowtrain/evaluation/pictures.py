"""Flow and its error as colour."""

import cv2
import numpy as np
import torch
from torch import Tensor

from flowtrain.data.io.images import encode_png
from flowtrain.data.sample import Flow, Frame, Mask, Sample
from flowtrain.evaluation.colour_wheel import colour_scale, colours_of

_ERROR_OCTAVES = (-3, 6)  # 1/8 to 64 px
_CAPTION_HEIGHT = 22


def flow_to_colour(flow: Flow, full_colour_pixels: float, wheel: str) -> Frame:
    """`colours_of`, for an array."""
    return colours_of(_as_tensor(flow), full_colour_pixels, wheel).numpy()


def comparison_panels(sample: Sample, estimate: Flow) -> list[Frame]:
    """The first frame, the estimate and the ground truth (black where unknown), on one colour scale."""
    scale = _truth_scale(sample)
    truth = flow_to_colour(sample.flow, scale, "middlebury")
    truth[~sample.valid] = 0
    return [sample.first, flow_to_colour(estimate, scale, "middlebury"), truth]


def error_sheet(sample: Sample, estimate: Flow, title: str) -> Frame:
    """The comparison and the error, two by two, with captions."""
    frame, estimated, truth = comparison_panels(sample, estimate)
    error = _error_to_colour(estimate - sample.flow, sample.valid)
    panels = [
        _captioned(frame, title),
        _captioned(error, "error: blue 1/8 px, green 3, red 64"),
        _captioned(estimated, "estimate"),
        _captioned(truth, f"ground truth: full colour at {_truth_scale(sample):.1f} px"),
    ]
    return np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:])])


def png_of(picture: Frame) -> bytes:
    return encode_png(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))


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
