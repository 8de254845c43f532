"""Convert the user's ground truth from the order, scale and orientation that it is stored in."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.io.flow_files import format_of, with_mask
from flowtrain.data.io.flow_formats import read_kitti
from flowtrain.data.io.orientation import Orientation
from flowtrain.data.sample import Flow, Frame, Mask

_IMPOSSIBLE_PIXELS = 2**15  # No real motion is this long, so such a value marks unknown flow.


@dataclass(frozen=True)
class Convention:
    """The keys `data.flow_order`, `data.flow_scale` and `data.flow_unknown`."""

    order: str = "uv"  # of the stored channels; bgr is a KITTI PNG with its mask in red
    scale: tuple[float, float] = (1.0, 1.0)  # of u and v, once they are in that order
    unknown: float | None = None  # the stored value that marks unknown flow

    def decode(self, path: Path) -> Flow:
        """Return the stored values, with unknown flow as its format marks it."""
        is_bgr = self.order == "bgr" and path.suffix.lower() == ".png"
        return read_kitti(path, is_bgr=True) if is_bgr else format_of(path).read(path)

    def read(self, path: Path) -> tuple[Flow, Mask]:
        flow, valid = with_mask(self.decode(path))
        if self.unknown is not None:
            is_marked = flow == np.float32(self.unknown)
            valid &= ~(is_marked.any(2) if self.unknown else is_marked.all(2))  # a real u or v can be 0
        if self.order == "vu" or self.scale != (1, 1):
            flow = (flow[..., ::-1] if self.order == "vu" else flow) * np.array(self.scale, np.float32)
        if max(flow.max(), -flow.min()) >= _IMPOSSIBLE_PIXELS:
            valid &= (np.abs(flow) < _IMPOSSIBLE_PIXELS).all(2)
        return np.ascontiguousarray(flow if valid.all() else flow * valid[..., None]), valid


def as_frames_are_shown(
    flow: Flow, valid: Mask, orientation: Orientation, frames: tuple[Frame, Frame]
) -> tuple[Flow, Mask]:
    """Turn the flow if that fits the frames better. Some tools obey an orientation tag, and some do not."""
    ways = [(flow, valid), (orientation.turn_flow(flow), orientation.turn(valid))]
    fitting = [way for way in ways if way[1].shape == frames[0].shape[:2]]
    return min(fitting, key=lambda way: _mean_warp_error(frames, *way)) if fitting else ways[0]


def warp_errors(frames: tuple[Frame, Frame], flow: Flow) -> NDArray[np.float32]:
    """Return (H, W) grey differences between the first frame, and the second where the flow points."""
    first, second = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames)
    rows, columns = np.indices(flow.shape[:2], np.float32)
    places = columns + flow[..., 0], rows + flow[..., 1]
    warped = cv2.remap(second.astype(np.float32), *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(np.abs(warped - first), np.float32)


def _mean_warp_error(frames: tuple[Frame, Frame], flow: Flow, valid: Mask) -> float:
    return float(warp_errors(frames, flow)[valid].mean()) if valid.any() else 0.0
