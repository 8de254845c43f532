"""The parts of a scene's layer: its motion, its surface and its outline, each a function of position."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.generator import textures
from flowtrain.data.generator.textures import Image
from flowtrain.data.randomness import log_uniform

# A position or a motion is the complex number x + iy: turning and scaling are then one product.
Points = NDArray[np.complex64]

_SLOWEST_PIXELS = 0.4
_OUTLINE_SIZE = 96


@dataclass(frozen=True)
class Motion:
    """An affine motion about a centre, plus waves that bend the layer."""

    centre: complex
    shift: complex
    turn: complex  # rotation and zoom
    shear: complex
    waves: tuple[tuple[complex, complex, float], ...]  # amplitude, wave vector, phase

    @staticmethod
    def draw(
        random: np.random.Generator, centre: complex, radius: float, max_motion: float, carried: complex = 0
    ) -> "Motion":
        speed = log_uniform(random, min(_SLOWEST_PIXELS, max_motion), max_motion)
        shift = carried + speed * random.random() ** 0.5 * direction(random)
        shift *= max_motion / max(abs(shift), max_motion)
        strain = min(0.5 * speed / radius, 0.12) * random.random()
        return Motion.strained(random, centre, radius, shift, strain)

    @staticmethod
    def strained(
        random: np.random.Generator, centre: complex, radius: float, shift: complex, strain: float
    ) -> "Motion":
        waves = []
        for _ in range(random.choice([0, 2])):
            wave = direction(random) * random.uniform(1, 4) / radius
            waves.append((normal(random) * 0.5 * strain / abs(wave), wave, random.uniform(0, 2 * np.pi)))
        return Motion(centre, shift, strain * normal(random), 0.5 * strain * normal(random), tuple(waves))

    def at(self, points: Points) -> Points:
        offset = points - self.centre
        motion = self.shift + self.turn * offset + self.shear * offset.conj()
        for amplitude, wave, phase in self.waves:
            motion += amplitude * np.sin((offset * wave).real + phase)
        return motion.astype(np.complex64, copy=False)


@dataclass(frozen=True)
class Surface:
    """A texture, placed and coloured."""

    texture: Image
    origin: complex
    scale: complex
    colours: Image  # (3, 4): the texture's channels and 1, to RGB
    squeeze: complex = 0  # foreshortens the texture

    @staticmethod
    def draw(random: np.random.Generator, first_texture: int) -> "Surface":
        contrast = log_uniform(random, 6, 45)
        mixing = random.normal(size=3) + random.uniform(0.1, 0.7) * random.normal(size=(3, 3))
        mixing *= contrast * 3**0.5 / np.linalg.norm(mixing)
        base = random.uniform(35, 200) + random.uniform(0, 40) * random.normal(size=(3, 1))
        return Surface(
            textures.texture(first_texture + int(random.integers(textures.BANK_SIZE))),
            complex(*random.uniform(0, textures.SIZE, 2)),
            direction(random) * log_uniform(random, 0.4, 1.2),
            np.hstack([mixing, base.clip(20, 230)]).astype(np.float32),
        )

    def with_contrast(self, gain: float) -> "Surface":
        return replace(self, colours=self.colours * np.array([gain, gain, gain, 1], np.float32))

    def enlarged(self, factor: float) -> "Surface":
        return replace(self, scale=self.scale / factor, squeeze=self.squeeze / factor)

    def at(self, points: Points) -> Image:
        places = points * self.scale + self.origin
        if self.squeeze:
            places += points.conj() * self.squeeze
        pattern = _read(self.texture, places, cv2.BORDER_REFLECT_101)
        return np.asarray(cv2.transform(pattern, self.colours))


@dataclass(frozen=True)
class Outline:
    """An object's shape, where it lies in the second frame."""

    stencil: Image
    centre: complex
    radius: float
    scale: complex

    @staticmethod
    def draw(random: np.random.Generator, centre: complex, radius: float) -> "Outline":
        corners = int(random.choice([3, 4, 5, 8, 14, 40]))
        angles = 2 * np.pi * (np.arange(corners) + random.uniform(0, 0.8, corners)) / corners
        lengths = 1 - random.uniform(0, min(0.8, 8 / corners)) * random.random(corners)
        breadth = log_uniform(random, 0.08, 1) if random.random() < 0.35 else 1
        half = _OUTLINE_SIZE / 2
        directions = np.stack([np.cos(angles), breadth * np.sin(angles)], 1)
        polygon = half + (half - 2) * lengths[:, None] * directions
        stencil = np.zeros((_OUTLINE_SIZE, _OUTLINE_SIZE), np.uint8)
        cv2.fillPoly(stencil, [(polygon * 16).astype(np.int32)], [255], cv2.LINE_AA, shift=4)
        return Outline((stencil / 255).astype(np.float32), centre, radius, direction(random) * half / radius)

    @staticmethod
    def draw_branches(random: np.random.Generator, centre: complex, radius: float) -> "Outline":
        """Draw thin limbs, like those of a tree, a chair or a figure."""
        half, width = _OUTLINE_SIZE / 2, log_uniform(random, 2, 12)
        stencil, tips = np.zeros((_OUTLINE_SIZE, _OUTLINE_SIZE), np.uint8), [0j]
        for _ in range(random.integers(2, 9)):
            start = tips[random.integers(len(tips))]
            end = start + direction(random) * random.uniform(15, 45)
            tips.append(end := end * min(1, (half - 8) / abs(end)))
            ends = [(int(half + point.real), int(half + point.imag)) for point in (start, end)]
            thickness = max(1, round(width * random.uniform(0.5, 1.2)))
            cv2.line(stencil, ends[0], ends[1], [255], thickness, cv2.LINE_AA)
        return Outline((stencil / 255).astype(np.float32), centre, radius, direction(random) * half / radius)

    def opacity(self, points: Points) -> Image:
        positions = (points - self.centre) * self.scale + (1 + 1j) * _OUTLINE_SIZE / 2
        coverage = _read(self.stencil, positions, cv2.BORDER_CONSTANT)
        # An enlarged stencil would give a wide, see-through edge.
        return np.clip((coverage - 0.5) * max(1, 1 / abs(self.scale)) + 0.5, 0, 1)


@lru_cache(maxsize=4)
def pixel_points(height: int, width: int) -> Points:
    return (np.arange(width) + 1j * np.arange(height)[:, None]).astype(np.complex64)


def _read(image: Image, points: NDArray[Any], border: int) -> Image:
    x, y = np.ascontiguousarray(points.real, np.float32), np.ascontiguousarray(points.imag, np.float32)
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=border))


def direction(random: np.random.Generator) -> complex:
    return complex(np.exp(2j * np.pi * random.random()))


def normal(random: np.random.Generator) -> complex:
    return complex(*random.normal(0, 0.5**0.5, 2))
