"""Fill the pixels that a sparse estimate lacks, by the rule of KITTI's devkit."""

import numpy as np

from flowtrain.data.sample import Flow, Mask


def fill_like_kitti(flow: Flow, known: Mask) -> Flow:
    """A gap in a row takes the smaller u and v of its two ends, or its only end.

    Empty rows at the top and bottom copy the nearest row. Those in between stay as they are.
    """
    height, width = known.shape
    if known.all() or not known.any():
        return flow
    columns, rows = np.arange(width), np.arange(height)
    left = np.maximum.accumulate(np.where(known, columns, -1), axis=1)
    right = np.minimum.accumulate(np.where(known, columns, width)[:, ::-1], axis=1)[:, ::-1]
    ends = np.where(left < 0, right, left), np.where(right == width, left, right)
    filled = np.minimum(*(flow[rows[:, None], end.clip(0, width - 1)] for end in ends))
    used = np.flatnonzero(known.any(axis=1))
    return np.asarray(filled[rows.clip(used[0], used[-1])], np.float32)
