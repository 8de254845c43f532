"""OpenCV's classical optical flow, DIS. It serves as a baseline, and to check the user's ground truth."""

import cv2
import numpy as np

from flowtrain.data.sample import Flow, Frame

_SMALLEST_FOR_DIS = 64  # pixels; DIS fails on a frame that is too small for its pyramid


def dis_flow(first: Frame, second: Frame) -> Flow:
    """Dense inverse search (Kroeger et al., ECCV 2016), with OpenCV's medium preset, on grey."""
    height, width = first.shape[:2]
    padding = [(0, max(0, _SMALLEST_FOR_DIS - side)) for side in (height, width)]
    one, other = (np.pad(cv2.cvtColor(f, cv2.COLOR_RGB2GRAY), padding, mode="edge") for f in (first, second))
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return np.asarray(dis.calc(one, other, None)[:height, :width], np.float32)  # type: ignore[call-overload]
