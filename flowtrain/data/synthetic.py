"""Generated pairs with exact ground truth: textured layers that move and hide each other.

A layer is painted into the second frame at each pixel q, and into the first frame at p + motion(p).
Both frames therefore show the same point of the layer wherever the flow says so, for any motion,
and nothing has to be inverted.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data import textures
from flowtrain.data.randomness import Stream, log_uniform, random_at
from flowtrain.data.sample import Sample
from flowtrain.data.textures import Image

# A position or a motion is the complex number x + iy: turning and scaling are then one product.
Points = NDArray[np.complex64]
Window = tuple[slice, slice]

_SLOWEST_PIXELS = 0.4
_OUTLINE_SIZE = 96


@dataclass(frozen=True)
class GeneratedPairs:
    """Pair `index` is a function of the index and these fields alone."""

    size: tuple[int, int]  # height, width
    max_motion: float  # the largest shift of a layer, in pixels
    pairs: int
    held_out: bool = False  # other scenes, from other textures

    def __len__(self) -> int:
        return self.pairs

    def __getitem__(self, index: int) -> Sample:
        if not 0 <= index < self.pairs:
            raise IndexError(index)
        random = random_at(Stream.SCENE, self.held_out, index)
        first, second = np.zeros((2, *self.size, 3), np.float32)
        flow = np.zeros(self.size, np.complex64)
        for layer in self._layers(random):
            layer.paint(first, second, flow)
        return Sample(
            f"{index:06d}",
            np.rint(first.clip(0, 255)).astype(np.uint8),
            np.rint(second.clip(0, 255)).astype(np.uint8),
            flow.view(np.float32).reshape(*self.size, 2),
            np.ones(self.size, bool),
        )

    def _layers(self, random: np.random.Generator) -> list["_Layer"]:
        """Back to front."""
        height, width = self.size
        extent = (height * width) ** 0.5
        first_texture = textures.BANK_SIZE * self.held_out
        camera = _Motion.draw(random, complex(width, height) / 2, extent / 2, self.max_motion)
        layers = [_Layer(_Surface.draw(random, first_texture), camera, None)]
        for _ in range(random.integers(1, 7)):
            centre = complex(random.uniform(0, width), random.uniform(0, height))
            radius = extent * log_uniform(random, 0.1, 0.6)
            # Half of the objects ride with the background, as in a scene seen by a moving camera.
            carried = camera.shift if random.random() < 0.5 else 0
            motion = _Motion.draw(random, centre, radius, self.max_motion, carried)
            outline = _Outline.draw(random, centre + motion.shift, radius)
            layers.append(_Layer(_Surface.draw(random, first_texture), motion, outline))
        return layers


@dataclass(frozen=True)
class _Motion:
    """Affine about a centre, plus waves that bend the layer."""

    centre: complex
    shift: complex
    turn: complex  # rotation and zoom
    shear: complex
    waves: tuple[tuple[complex, complex, float], ...]  # amplitude, wave vector, phase

    @staticmethod
    def draw(
        random: np.random.Generator, centre: complex, radius: float, max_motion: float, carried: complex = 0
    ) -> "_Motion":
        speed = log_uniform(random, min(_SLOWEST_PIXELS, max_motion), max_motion)
        shift = carried + speed * random.random() ** 0.5 * _direction(random)
        shift *= max_motion / max(abs(shift), max_motion)
        strain = min(0.5 * speed / radius, 0.12) * random.random()
        waves = []
        for _ in range(random.choice([0, 2])):
            wave = _direction(random) * random.uniform(1, 4) / radius
            waves.append((_normal(random) * 0.5 * strain / abs(wave), wave, random.uniform(0, 2 * np.pi)))
        return _Motion(centre, shift, strain * _normal(random), 0.5 * strain * _normal(random), tuple(waves))

    def at(self, points: Points) -> Points:
        offset = points - self.centre
        motion = self.shift + self.turn * offset + self.shear * offset.conj()
        for amplitude, wave, phase in self.waves:
            motion += amplitude * np.sin((offset * wave).real + phase)
        return motion.astype(np.complex64, copy=False)


@dataclass(frozen=True)
class _Surface:
    """A texture, placed and coloured."""

    texture: Image
    origin: complex
    scale: complex
    colours: Image  # (3, 4): the texture's channels and 1, to RGB

    @staticmethod
    def draw(random: np.random.Generator, first_texture: int) -> "_Surface":
        contrast = log_uniform(random, 6, 45)
        mixing = random.normal(size=3) + random.uniform(0.1, 0.7) * random.normal(size=(3, 3))
        mixing *= contrast * 3**0.5 / np.linalg.norm(mixing)
        base = random.uniform(35, 200) + random.uniform(0, 40) * random.normal(size=(3, 1))
        return _Surface(
            textures.texture(first_texture + int(random.integers(textures.BANK_SIZE))),
            complex(*random.uniform(0, textures.SIZE, 2)),
            _direction(random) * log_uniform(random, 0.4, 1.2),
            np.hstack([mixing, base.clip(20, 230)]).astype(np.float32),
        )

    def at(self, points: Points) -> Image:
        pattern = _read(self.texture, points * self.scale + self.origin, cv2.BORDER_REFLECT_101)
        return np.asarray(cv2.transform(pattern, self.colours))


@dataclass(frozen=True)
class _Outline:
    """An object's shape, where it lies in the second frame."""

    stencil: Image
    centre: complex
    radius: float
    scale: complex

    @staticmethod
    def draw(random: np.random.Generator, centre: complex, radius: float) -> "_Outline":
        corners = int(random.choice([3, 4, 5, 8, 14, 40]))
        angles = 2 * np.pi * (np.arange(corners) + random.uniform(0, 0.8, corners)) / corners
        lengths = 1 - random.uniform(0, min(0.8, 8 / corners)) * random.random(corners)
        breadth = log_uniform(random, 0.08, 1) if random.random() < 0.35 else 1
        half = _OUTLINE_SIZE / 2
        polygon = half + (half - 2) * lengths[:, None] * np.stack(
            [np.cos(angles), breadth * np.sin(angles)], 1
        )
        stencil = np.zeros((_OUTLINE_SIZE, _OUTLINE_SIZE), np.uint8)
        cv2.fillPoly(stencil, [(polygon * 16).astype(np.int32)], [255], cv2.LINE_AA, shift=4)
        return _Outline(
            (stencil / 255).astype(np.float32), centre, radius, _direction(random) * half / radius
        )

    def opacity(self, points: Points) -> Image:
        positions = (points - self.centre) * self.scale + (1 + 1j) * _OUTLINE_SIZE / 2
        coverage = _read(self.stencil, positions, cv2.BORDER_CONSTANT)
        # An enlarged stencil would give a wide, see-through edge.
        return np.clip((coverage - 0.5) * max(1, 1 / abs(self.scale)) + 0.5, 0, 1)


@dataclass(frozen=True)
class _Layer:
    surface: _Surface
    motion: _Motion
    outline: _Outline | None  # None fills the frame

    def paint(self, first: Image, second: Image, flow: Points) -> None:
        pixels = _pixels(*flow.shape)
        if self.outline is None:
            flow[:] = self.motion.at(pixels)
            first[:], second[:] = self.surface.at(pixels + flow), self.surface.at(pixels)
            return
        window = _window(self.outline.centre, self.outline.radius)
        self._cover(self.outline, second[window], pixels[window])
        # The margin leaves room for the strain, by which the object is larger in the first frame.
        window = _window(self.motion.centre, 1.4 * self.outline.radius)
        motion = self.motion.at(pixels[window])
        np.copyto(
            flow[window], motion, where=self._cover(self.outline, first[window], pixels[window] + motion)
        )

    def _cover(self, outline: _Outline, frame: Image, points: Points) -> NDArray[np.bool_]:
        """Paint over `frame`, and return the pixels that the object mostly covers."""
        if not points.size:
            return np.zeros(points.shape, bool)
        opacity = outline.opacity(points)
        frame[:] = cv2.blendLinear(self.surface.at(points), frame, opacity, 1 - opacity)
        return opacity > 0.5


@lru_cache(maxsize=4)
def _pixels(height: int, width: int) -> Points:
    return (np.arange(width) + 1j * np.arange(height)[:, None]).astype(np.complex64)


def _window(centre: complex, radius: float) -> Window:
    top, bottom, left, right = (
        max(0, round(middle + side * (radius + 1)))
        for middle in (centre.imag, centre.real)
        for side in (-1, 1)
    )
    return slice(top, bottom), slice(left, right)


def _read(image: Image, points: NDArray[Any], border: int) -> Image:
    x, y = np.ascontiguousarray(points.real, np.float32), np.ascontiguousarray(points.imag, np.float32)
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=border))


def _direction(random: np.random.Generator) -> complex:
    return complex(np.exp(2j * np.pi * random.random()))


def _normal(random: np.random.Generator) -> complex:
    return complex(*random.normal(0, 0.5**0.5, 2))
