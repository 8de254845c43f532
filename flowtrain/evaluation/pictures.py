"""Flow as colour."""

import cv2
import numpy as np

from flowtrain.data.sample import Flow, Frame, Sample


def flow_to_colour(flow: Flow, full_colour_pixels: float) -> Frame:
    """Hue is the direction (red is rightward), and saturation the length. No motion is white."""
    u, v = flow[..., 0], flow[..., 1]
    saturation = np.minimum(np.hypot(u, v) / full_colour_pixels, 1)
    hsv = np.dstack([np.degrees(np.arctan2(v, u)) % 360, saturation, np.ones_like(u)]).astype(np.float32)
    return np.rint(255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).astype(np.uint8)


def comparison_panels(sample: Sample, estimate: Flow) -> list[Frame]:
    """The first frame, the estimate and the ground truth (black where unknown), on one colour scale."""
    lengths = np.hypot(*sample.flow[sample.valid].T)
    scale = max(float(np.percentile(lengths, 99)) if lengths.size else 0, 1)
    truth = flow_to_colour(sample.flow, scale)
    truth[~sample.valid] = 0
    return [sample.first, flow_to_colour(estimate, scale), truth]
