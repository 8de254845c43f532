"""Tell whether two frames show motion. A loss would find some even in a scene cut, and learn nonsense."""

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.dis import dis_flow
from flowtrain.data.footage.clips import Clip
from flowtrain.data.sample import Frame

_BLOCK = 4  # pixels; changes are measured on the means of such blocks, which evens out noise
_MOST_CODEC_CHANGE = 24  # levels of 255, by which a lossy codec may change a block of a repeated frame
_STALL = 0.25  # A repeated frame changes by less than this fraction of what its neighbour does.
_SIDES = (256, 768)  # The first evens out noise and blur, and the second keeps fine particles.
_LEAST_LIKENESS = 0.4


def is_repeated(frames: list[Frame], clip: Clip, place: int) -> bool:
    """`frames` are the clip's pair at `place`. Only its neighbours tell a codec's noise from slow motion."""
    change = _change(*frames)
    if change.max() > _MOST_CODEC_CHANGE:
        return False
    beside = (clip.pair(one) for one in (place + 1, place - 1) if 0 <= one < len(clip.numbers) - 1)
    is_same = np.array_equal(frames[0], frames[1])
    return is_same or any(change.mean() < _STALL * _change(*pair).mean() for pair in beside)


def is_cut(first: Frame, second: Frame) -> bool:
    return all(likeness(first, second, side) < _LEAST_LIKENESS for side in _SIDES)


def _change(first: Frame, second: Frame) -> NDArray[np.uint8]:
    return np.asarray(cv2.absdiff(shrunk(first, 1 / _BLOCK), shrunk(second, 1 / _BLOCK)), np.uint8)


def likeness(first: Frame, second: Frame, longest_side: int) -> float:
    """The correlation of the frames' detail, aligned by DIS: near 1 for motion, and 0 for a cut."""
    first, second = (shrunk(frame, longest_side / max(frame.shape[:2])) for frame in (first, second))
    height, width = first.shape[:2]
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    x, y = cv2.split(grid + cv2.GaussianBlur(dis_flow(first, second), (0, 0), 4))
    one, other = _detail(first), cv2.remap(_detail(second), x, y, cv2.INTER_LINEAR)
    return float((one * other).sum() / (np.sqrt(np.square(one).sum() * np.square(other).sum()) + 1e-6))


def _detail(frame: Frame) -> NDArray[np.float32]:
    """With its local contrast evened out, so that a logo or the edge of a letterbox bar counts for little."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail = cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2)
    energy = cv2.GaussianBlur(detail * detail, (0, 0), 3)
    return np.asarray(detail / np.sqrt(energy + 0.3 * energy.mean() + 1), np.float32)


def shrunk(frame: Frame, factor: float) -> Frame:
    """Each new pixel is the mean of those that it covers. A factor above 1 changes nothing."""
    size = [max(1, round(side * min(factor, 1))) for side in frame.shape[1::-1]]
    return np.asarray(cv2.resize(frame, size, interpolation=cv2.INTER_AREA), np.uint8)
