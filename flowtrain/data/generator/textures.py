"""Procedural textures for the generator's layers."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.randomness import Stream, log_uniform, random_at

Image = NDArray[np.float32]

SIZE = 256
# A texture costs as much as several scenes, so scenes share a bank, recoloured and resampled.
BANK_SIZE = 96


@lru_cache(maxsize=3 * BANK_SIZE)
def texture(number: int) -> Image:
    """Return (SIZE, SIZE, 3) values with a mean of 0 and a standard deviation of 1."""
    random = random_at(Stream.TEXTURE, number)
    image = _dead_leaves(random) if random.random() < 0.8 else np.zeros((SIZE, SIZE, 3), np.float32)
    # Grain whose strength varies from place to place leaves both flat and busy regions.
    strength = np.clip(0.6 + 0.6 * _fractal_noise(random, 2.5, channels=1), 0.03, None)
    image += log_uniform(random, 0.15, 1.0) * strength * _fractal_noise(random, random.uniform(0.5, 1.6))
    if random.random() < 0.25:
        image += random.uniform(0.2, 0.8) * _stripes(random)
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), random.uniform(0.4, 0.9))
    mean = np.array(cv2.mean(blurred)[:3], np.float32)
    return np.asarray((blurred - mean) / blurred.std(), np.float32)


def _fractal_noise(random: np.random.Generator, slope: float, channels: int = 3) -> Image:
    """Amplitude falls as 1 / frequency ** slope; photographs have a slope near 1."""
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None], np.fft.rfftfreq(SIZE))
    frequency[0, 0] = np.inf
    white = random.random((channels, *frequency.shape, 2), np.float32) - np.float32(0.5)
    spectrum = white.view(np.complex64)[..., 0] * (frequency**-slope).astype(np.float32)
    noise = np.fft.irfft2(spectrum).transpose(1, 2, 0)
    return np.ascontiguousarray(noise / noise.std(), dtype=np.float32)


def _dead_leaves(random: np.random.Generator) -> Image:
    """Draw overlapping shapes of every size, which give edges and corners at every scale."""
    canvas = np.full((SIZE, SIZE, 3), 128, np.uint8)
    count = int(log_uniform(random, 60, 1500))
    lengths = -np.sort(-np.minimum(240 / np.sqrt(count) / (1 - random.random(count)) ** 0.7, 180))
    axes = np.stack([lengths, lengths * 0.1 ** random.random(count)], 1)
    centres, angles = random.uniform(0, SIZE, (count, 2)), random.uniform(0, 180, count)
    boxes = zip(centres.tolist(), axes.tolist(), angles.tolist(), strict=True)
    for box, colour in zip(boxes, random.uniform(0, 255, (count, 3)).tolist(), strict=True):
        if random.random() < 0.5:
            cv2.ellipse(canvas, box, colour, -1, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), colour, cv2.LINE_AA)
    return (canvas / 64 - 2).astype(np.float32)


def _stripes(random: np.random.Generator) -> Image:
    """Repeating patterns match in several places, as fences and windows do."""
    y, x = np.mgrid[:SIZE, :SIZE]
    angle, period = random.uniform(0, np.pi), log_uniform(random, 5, 40)
    wave = np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period)
    return np.asarray(np.tanh(3 * wave)[..., None] * random.normal(size=3), dtype=np.float32)
