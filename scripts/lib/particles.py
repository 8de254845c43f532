"""Tracer particles in two wandering vortices, as a fluids lab films them. No shipped weights saw the like."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from flowtrain.data.sample import Flow, Frame

Points = NDArray[np.float64]  # (..., 2): x and y in pixels
HEIGHT, WIDTH = 192, 256
_MARGIN = 60  # Particles also live this far outside the frame, so that they can enter it.
_PER_PIXEL, _RENEWED = 0.03, 0.03  # The second is the fraction that leaves the sheet of light in each frame.
_RADIUS, _NOISE, _BLACK = 0.8, 4, 10  # The first is in pixels, and the others in levels of 255.
_SUBSTEPS = 4


def particle_clip(count: int, speed: float) -> Iterator[tuple[Frame, Flow]]:
    """Each frame, and its flow to the next. `speed` is about the fastest motion, in pixels a frame."""
    random = np.random.default_rng(0)
    low, high = (-_MARGIN, -_MARGIN), (WIDTH + _MARGIN, HEIGHT + _MARGIN)
    places = random.uniform(low, high, (int(_PER_PIXEL * np.subtract(high, low).prod()), 2))
    brightness = random.uniform(80, 255, len(places))
    pixels = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(float)
    for time in range(count):
        grey = _drawn(places, brightness) + random.normal(_BLACK, _NOISE, (HEIGHT, WIDTH))
        flow = _carried(pixels, time, speed) - pixels
        yield np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3), flow.astype(np.float32)
        places, is_renewed = _carried(places, time, speed), random.random(len(places)) < _RENEWED
        places[is_renewed] = random.uniform(low, high, (is_renewed.sum(), 2))


def _drawn(places: Points, brightness: NDArray[np.float64]) -> NDArray[np.float64]:
    """A round Gaussian spot is the product of a row and a column."""
    columns, rows = (
        np.exp(-((np.arange(side) - places[:, axis, None]) ** 2).clip(max=100) / (2 * _RADIUS**2))
        for axis, side in enumerate((WIDTH, HEIGHT))
    )
    return np.asarray((rows.T * brightness) @ columns)


def _carried(places: Points, time: int, speed: float) -> Points:
    """By the midpoint rule, over one frame."""
    step = speed / _SUBSTEPS
    for _ in range(_SUBSTEPS):
        places = places + step * _velocity(places + step / 2 * _velocity(places, time), time)
    return places


def _velocity(places: Points, time: int) -> Points:
    """Two Lamb-Oseen vortices, of which the stronger has a top speed of 1."""
    vortices = (
        (0.35 + 0.1 * np.sin(time / 40), 0.5, 0.16, 1),
        (0.72, 0.45 + 0.1 * np.cos(time / 30), 0.11, -7 / 9),
    )
    total = np.zeros_like(places)
    for x, y, core, strength in vortices:
        offset = (places - (x * WIDTH, y * HEIGHT)) / (core * WIDTH)
        squared = (offset**2).sum(-1, keepdims=True) + 1e-9
        total += 1.4 * strength * offset[..., ::-1] * (-1, 1) * (1 - np.exp(-1.256 * squared)) / squared
    return total
