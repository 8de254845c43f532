"""Convert 16-bit frames to 8 bits. Cameras store 10, 12 or 14 bits in them, and no header says which."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.sample import Frame

StoredFrame = NDArray[Any]  # (H, W, 3) RGB, uint8 or uint16
_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_FEWEST_LEVELS = 32  # A range of fewer 8-bit levels, such as a thermal camera's, is stretched.
_MOST_OVERLAID = 0.05  # Pure white on less than this fraction of a frame is taken for a timestamp.
_BLOCK = np.ones((2, 2), np.uint8)


@dataclass(frozen=True)
class Scale:
    """The stored values that become 0 and 255. Frames that are compared must share one."""

    black: int = 0
    white: int = _WHITES[-1]

    @classmethod
    def of(cls, frames: Iterable[StoredFrame]) -> "Scale":
        ranges = [_range(frame) for frame in frames if frame.dtype == np.uint16]
        if all(is_widened for *_, is_widened in ranges):
            return cls()
        low, high = min(one[0] for one in ranges), max(one[1] for one in ranges)
        white = next(white for white in _WHITES if white >= high)
        is_narrow = white > 255 and 0 < 255 * (high - low) < _FEWEST_LEVELS * white
        return cls(low, high) if is_narrow else cls(0, white)

    def __call__(self, frame: StoredFrame) -> Frame:
        if frame.dtype == np.uint8:
            return frame
        levels = (np.arange(2**16) - self.black) * (255 / (self.white - self.black))
        return np.rint(levels.clip(0, 255)).astype(np.uint8)[frame]


def in_eight_bits(frames: Sequence[StoredFrame]) -> list[Frame]:
    return list(map(Scale.of(frames), frames))


def _range(frame: StoredFrame) -> tuple[int, int, bool]:
    """Return the lowest and highest value, lone dead or hot pixels aside, and whether it is 8 bits x 257."""
    is_widened, is_white = not (frame[::3, ::3] % 257).any(), frame == _WHITES[-1]
    low = int(cv2.dilate(frame, _BLOCK).min())
    if is_white.mean() < _MOST_OVERLAID:
        frame = np.where(is_white, 0, frame)
    high, highest = int(cv2.erode(frame, _BLOCK).max()), int(frame.max())
    if highest <= 3 * high or high <= low:
        high = highest
    return min(low, high), high, is_widened
