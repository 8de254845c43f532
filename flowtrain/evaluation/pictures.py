"""Flow and its error as colour."""

import cv2
import numpy as np

from flowtrain.data.images import encode_png
from flowtrain.data.sample import Flow, Frame, Mask, Sample

# The share of a full turn at which each wheel shows red, yellow, green, cyan, blue, magenta and red again.
# Middlebury's (Baker et al., IJCV 2011) is the one in most papers.
WHEELS = {"middlebury": np.cumsum([0, 15, 6, 4, 11, 13, 6]) / 55, "even": np.arange(7) / 6}
_ERROR_OCTAVES = (-3, 6)  # 1/8 to 64 px
_CAPTION_HEIGHT = 22


def flow_to_colour(flow: Flow, full_colour_pixels: float, wheel: str = "even") -> Frame:
    """Hue is the direction (red is rightward), and saturation the length. No motion is white."""
    u, v = flow[..., 0], flow[..., 1]
    hue = np.interp(np.arctan2(v, u) / (2 * np.pi) % 1, WHEELS[wheel], np.arange(7) * 60) % 360
    saturation = np.minimum(np.hypot(u, v) / full_colour_pixels, 1)
    hsv = np.dstack([hue, saturation, np.ones_like(u)]).astype(np.float32)
    return np.rint(255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).astype(np.uint8)


def colour_scale(vectors: Flow) -> float:
    """The length that gets full colour: that of all but the fastest 1%, and a pixel at least."""
    lengths = np.hypot(vectors[..., 0], vectors[..., 1])
    return max(float(np.percentile(lengths, 99)) if lengths.size else 0, 1)


def comparison_panels(sample: Sample, estimate: Flow) -> list[Frame]:
    """The first frame, the estimate and the ground truth (black where unknown), on one colour scale."""
    scale = colour_scale(sample.flow[sample.valid])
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
        _captioned(truth, f"ground truth: full colour at {colour_scale(sample.flow[sample.valid]):.1f} px"),
    ]
    return np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:])])


def png_of(picture: Frame) -> bytes:
    return encode_png(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))


def _error_to_colour(difference: Flow, valid: Mask) -> Frame:
    octaves = np.log2(np.maximum(np.hypot(difference[..., 0], difference[..., 1]), 1e-6))
    levels = np.interp(octaves, _ERROR_OCTAVES, (20, 235)).astype(np.uint8)  # the map's ends are near black
    return np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1] * valid[..., None], np.uint8)


def _captioned(panel: Frame, text: str) -> Frame:
    strip = np.zeros((_CAPTION_HEIGHT, panel.shape[1], 3), np.uint8)
    plain = text.encode("ascii", "replace").decode()
    cv2.putText(strip, plain, (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    return np.vstack([strip, panel])
