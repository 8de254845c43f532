"""Effects that make the varied scenes harder: blur, changing light, fog, and areas with no texture."""

from dataclasses import dataclass

import cv2
import numpy as np

from flowtrain.data.generator.layers import Outline, Points, Surface, direction, pixel_points
from flowtrain.data.generator.textures import Image
from flowtrain.data.randomness import log_uniform

_LARGEST_BLUR = 10  # pixels to either side


def blur_kernel(streak: complex, defocus: float) -> Image | None:
    """Return the blur of a layer that moves by `streak` while the shutter is open, or None if sharp."""
    radius = min(int(abs(streak) / 2 + 2 * defocus + 0.7), _LARGEST_BLUR)
    if radius < 1:
        return None
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    path = streak * np.linspace(-0.5, 0.5, len(kernel))
    y, x = (radius + np.rint(part.clip(-radius, radius)).astype(int) for part in (path.imag, path.real))
    np.add.at(kernel, (y, x), 1)
    if defocus:
        kernel[:] = cv2.GaussianBlur(kernel, (0, 0), defocus, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(kernel / kernel.sum())


def blurred(image: Image, kernel: Image | None) -> Image:
    if kernel is None:
        return image
    return np.asarray(cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_REPLICATE))


def add_atmosphere(random: np.random.Generator, frames: Image) -> None:
    """Sometimes change the light, add still fog, or remove the colour, in place on (2, H, W, 3)."""
    size = frames.shape[2], frames.shape[1]

    def smooth_field(cells: int) -> Image:
        return _smooth_field(random, size, cells, cells)

    if random.random() < 0.3:
        frames[1] *= np.exp(random.uniform(0, 0.12) * smooth_field(int(random.integers(2, 9))))
    if random.random() < 0.15:
        density = (random.uniform(0.2, 0.7) + 0.15 * smooth_field(4)).clip(0, 0.9)
        frames += (random.uniform(100, 230) - frames) * density
    if random.random() < 0.1:
        frames[:] = frames.mean(3, keepdims=True)


def add_shadow(random: np.random.Generator, frames: Image, pace: float) -> None:
    """Darken a shape that moves on its own. A shadow's motion is not the surface's."""
    height, width = frames.shape[1:3]
    centre = complex(random.uniform(0, width), random.uniform(0, height))
    outline = Outline.draw(random, centre, height * random.uniform(0.15, 0.8))
    pixels = pixel_points(height, width)
    depth, softness = random.uniform(0.1, 0.8), log_uniform(random, 1.5, 6)
    for frame, shift in zip(frames, (pace * random.random() * direction(random), 0), strict=True):
        frame *= 1 - depth * cv2.GaussianBlur(outline.opacity(pixels + shift), (0, 0), softness)[..., None]


def add_flicker(random: np.random.Generator, frames: Image) -> None:
    """Sometimes change patches of the second frame, as reflections, smoke and moving light do.

    Pixel noise would not do, since it is gone at the coarse levels.
    """
    if random.random() >= 0.6:
        return
    height, width = frames.shape[1:3]
    patches = (_smooth_field(random, (width, height), 5, 5) + random.uniform(-0.3, 1)).clip(0, 1.5)
    grain = log_uniform(random, 3, 24)
    detail = _smooth_field(random, (width, height), 2 + int(width / grain), 2 + int(height / grain))
    frames[1] *= 1 + log_uniform(random, 0.005, 0.09) * patches * detail


def _smooth_field(random: np.random.Generator, size: tuple[int, int], columns: int, rows: int) -> Image:
    """(H, W, 1) for a `size` of (W, H)."""
    coarse = random.standard_normal((rows, columns), dtype=np.float32)
    return np.asarray(cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC), np.float32)[..., None]


def change_exposure(random: np.random.Generator, frames: Image) -> None:
    """Sometimes make the scene dim, or clip its highlights or its shadows."""
    choice = random.random()
    if choice < 0.18:
        frames *= log_uniform(random, 0.1, 0.6)
    elif choice < 0.35:
        frames -= frames[0].mean()
        frames *= random.uniform(1.3, 2.5)
        frames += random.uniform(30, 230)


def add_sensor_noise(random: np.random.Generator, frames: Image) -> None:
    if random.random() < 0.5:
        frames += np.float32(random.uniform(0, 4.5)) * random.standard_normal(frames.shape, dtype=np.float32)


def add_bars(random: np.random.Generator, frames: Image, flow: Points) -> None:
    """Sometimes cover two opposite edges with still bars, as a letterbox does.

    They get no noise, as real ones have none. That lets a network tell them from dark ground.
    """
    if random.random() >= 0.1:
        return
    axis = int(random.random() < 0.35)
    width = 1 + int(flow.shape[axis] * random.uniform(0.03, 0.27))
    level = random.choice([0, 0, 16, 255 * random.random()])
    for span in (slice(width), slice(-width, None)):
        bar = (slice(None), span) if axis else (span, slice(None))
        frames[0][bar] = frames[1][bar] = level
        flow[bar] = 0


@dataclass(frozen=True)
class Flatness:
    """Gives a scene areas with no texture, since a network that never saw any invents motion in them.

    It has its own random numbers, so the scene's layout is the same with and without it.
    """

    random: np.random.Generator
    surface_fraction: float

    @staticmethod
    def draw(random: np.random.Generator, probability: float) -> "Flatness | None":
        return Flatness(random, random.uniform(0.3, 0.9)) if random.random() < probability else None

    def paint(self, surface: Surface) -> Surface:
        """Return the surface as it is, in a single colour, or as a smooth gradient."""
        if self.random.random() >= self.surface_fraction:
            return surface
        if self.random.random() < 0.5:
            return surface.with_contrast(0)
        return surface.enlarged(log_uniform(self.random, 15, 300))

    def finish(self, frames: Image, flow: Points) -> None:
        """Sometimes clip the exposure or add a black bar at an edge, in place on (2, H, W, 3) and (H, W)."""
        random = self.random
        if random.random() < 0.3:
            pivot = random.choice([0, 255])
            frames[:] = pivot + (frames - pivot) * random.uniform(1.3, 2.5)
        if random.random() < 0.15:
            axis = int(random.integers(2))
            size = flow.shape[axis]
            width = int(size * random.uniform(0.1, 0.5))
            span = slice(width) if random.random() < 0.5 else slice(size - width, size)
            bar = (slice(None), span) if axis else (span, slice(None))
            frames[0][bar] = frames[1][bar] = flow[bar] = 0
