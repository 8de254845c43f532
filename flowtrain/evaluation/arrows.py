"""Flow as a grid of arrows."""

import itertools

import cv2
import numpy as np

from flowtrain.data.sample import Flow, Frame, Mask

_ARROWS_ALONG = 40  # the longer side
_SMALLEST_PICTURE = 640  # pixels along the longer side; a small flow field is enlarged
_UNKNOWN_GREY = 225
_HEAD = 0.3  # of an arrow's length, and at most of a cell's width
_SUBPIXEL_BITS = 4


def arrows_of(flow: Flow, valid: Mask, full_length_pixels: float) -> Frame:
    """Draw each cell's known vector that is nearest to its middle. A cell with none is grey.

    A vector of `full_length_pixels` is as long as a cell is wide.
    """
    height, width = valid.shape
    cell, zoom = -(-max(height, width) // _ARROWS_ALONG), -(-_SMALLEST_PICTURE // max(height, width))
    picture = np.full((height * zoom, width * zoom, 3), 255, np.uint8)
    ends = []
    for top, left in itertools.product(range(0, height, cell), range(0, width, cell)):
        known = np.argwhere(valid[top : top + cell, left : left + cell])
        if not len(known):
            picture[top * zoom : (top + cell) * zoom, left * zoom : (left + cell) * zoom] = _UNKNOWN_GREY
            continue
        y, x = known[np.square(known - (cell - 1) / 2).sum(1).argmin()] + (top, left)
        start = (np.array([x, y]) + 0.5) * zoom - 0.5
        vector = flow[y, x].astype(float) * cell * zoom / full_length_pixels
        # A wild vector is shortened to the picture's size, or it would overflow OpenCV's coordinates.
        ends.append((start, start + vector / max(1, np.hypot(*vector) / max(picture.shape))))
    thickness = max(1, cell * zoom // 24)
    for pair in ends:
        start, end = (np.rint(point * 2**_SUBPIXEL_BITS).astype(int).tolist() for point in pair)
        head = _HEAD / max(1, np.hypot(*(pair[1] - pair[0])) / (cell * zoom))
        cv2.arrowedLine(picture, start, end, (0, 0, 0), thickness, cv2.LINE_AA, _SUBPIXEL_BITS, head)
    return picture
