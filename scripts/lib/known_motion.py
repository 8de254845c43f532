"""Pairs whose flow is known exactly, made from any frame. Each function returns errors in pixels."""

import cv2
import numpy as np

from flowtrain.data.sample import Flow, Frame
from flowtrain.evaluation.estimates import Predictor

PATCH = 32


def mean_length(flow: Flow) -> float:
    return float(np.linalg.norm(flow, axis=-1).mean())


def _window(image: np.ndarray, right: int, down: int) -> np.ndarray:
    return image[max(down, 0) : len(image) + min(down, 0), max(right, 0) : image.shape[1] + min(right, 0)]


def shifted_error(predict: Predictor, frame: Frame, u: int, v: int) -> float:
    """The EPE between two windows of the frame that are (u, v) apart, where they overlap."""
    flow = predict(_window(frame, u, v), _window(frame, -u, -v))
    return mean_length(_window(flow, -u, -v) - (u, v))


def noise_error(predict: Predictor, size: tuple[int, int]) -> float:
    """The flow between two grey frames, each with its own noise of 2 levels."""
    frames = np.random.default_rng(0).normal(128, 2, (2, *size, 3)).round().astype(np.uint8)
    return mean_length(predict(*frames))


def patch_errors(
    predict: Predictor, frame: Frame, colour: tuple[int, int, int], shift: int = 6
) -> tuple[float, float]:
    """The frame's middle moves over one colour. Returns the EPE inside that patch, and far from it."""
    top, left = (side // 2 for side in frame.shape[:2])
    rows, patch = slice(top, top + PATCH), frame[top : top + PATCH, left : left + PATCH]
    first, second = np.full((2, *frame.shape), colour, np.uint8)
    first[rows, left : left + PATCH] = second[rows, left + shift : left + shift + PATCH] = patch
    flow, is_far = predict(first, second), np.ones(frame.shape[:2], bool)
    is_far[top - PATCH : top + 2 * PATCH, left - PATCH : left + shift + 2 * PATCH] = False
    return mean_length(flow[rows, left : left + PATCH][4:-4, 4:-4] - (shift, 0)), mean_length(flow[is_far])


def letterbox_error(predict: Predictor, frame: Frame, u: int, v: int) -> float:
    """The flow on two black bars, each an eighth of the height, between which the frame pans."""
    first, second, bar = _window(frame, u, v).copy(), _window(frame, -u, -v).copy(), len(frame) // 8
    for one in (first, second):
        one[:bar] = one[-bar:] = 0
    flow = predict(first, second)
    return mean_length(np.vstack([flow[:bar], flow[-bar:]]))


def leap_errors(
    predict: Predictor, background: Frame, texture: Frame, side: int = 150
) -> tuple[float, float]:
    """A square moves by its own width and grows by a fifth. Returns its EPE, whole and without its rim.

    The rim is a tenth of the width.
    """
    rim, top, left = side // 10, (len(background) - side) // 2, side // 3
    square = texture[(len(texture) - side) // 2 :, (texture.shape[1] - side) // 2 :][:side, :side]
    first, second, grown = background.copy(), background.copy(), side + 2 * rim
    first[top:, left:][:side, :side] = square
    second[top - rim :, left + side - rim :][:grown, :grown] = cv2.resize(square, (grown, grown))
    y, x = (np.mgrid[:side, :side] - (side - 1) / 2) * (grown / side - 1)
    errors = predict(first, second)[top:, left:][:side, :side] - np.stack([side + x, y], -1)
    return mean_length(errors), mean_length(errors[rim:-rim, rim:-rim])
