"""Draw one pair's augmentation on the host: a few numbers, which the device then applies."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowtrain.data.randomness import log_uniform
from flowtrain.errors import require, require_size

Matrix = NDArray[np.float64]

NOISE_OFFSETS = 2**20  # the number of places where a frame's noise can start in the table of noise
_LUMA = np.array([0.299, 0.587, 0.114])
_IDENTITY = np.eye(3)
_CROSS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)  # the cross product with grey


@dataclass
class AugmentConfig:
    """Every default changes nothing. A single number is the largest change either way."""

    crop: list[int] = field(default_factory=lambda: [384, 448])  # height, width
    zoom: list[float] = field(default_factory=lambda: [1.0, 1.0])  # least, most
    stretch: float = 0.0  # the largest change in the log of the aspect ratio
    rotation_degrees: float = 0.0
    horizontal_flip: float = 0.0  # probability
    vertical_flip: float = 0.0
    # These three move the second frame against the first, which changes the flow.
    relative_shift: float = 0.0  # as a fraction of the crop
    relative_zoom: float = 0.0
    relative_rotation_degrees: float = 0.0
    brightness: float = 0.0  # This and the next three are changes in the log of a gain.
    contrast: float = 0.0
    saturation: float = 0.0
    gamma: float = 0.0
    hue_degrees: float = 0.0
    relative_colour: float = 0.0  # the second frame's own change, as a fraction of the five above
    noise: float = 0.0  # the largest standard deviation, on a scale of 0 to 1
    noise_share: float = 1.0  # the fraction of the pairs that get any noise

    def __post_init__(self) -> None:
        require_size("augment.crop", self.crop)
        zoom = self.zoom
        require(len(zoom) == 2 and 0 < zoom[0] <= zoom[1], "augment.zoom", "[least,most], above 0", zoom)
        for key, value in vars(self).items():
            if key.endswith("_degrees"):
                require(0 <= value <= 180, f"augment.{key}", "from 0 to 180", value)
            elif key not in ("crop", "zoom"):
                require(0 <= value <= 1, f"augment.{key}", "from 0 to 1", value)

    @property
    def only_crops(self) -> bool:
        relative = self.relative_shift, self.relative_zoom, self.relative_rotation_degrees
        shared = self.stretch, self.rotation_degrees, self.horizontal_flip, self.vertical_flip
        return self.zoom == [1, 1] and not any(relative + shared)


class AugmentParams(NamedTuple):
    to_source: Matrix  # (2 frames, 2, 3): a crop pixel (x, y, 1) to its place in the source frame
    from_source: Matrix  # (2, 3): the inverse, for the second frame
    colour: Matrix  # (2 frames, 3, 4): (R, G, B, 1) to RGB
    gamma: Matrix  # (2 frames,)
    noise: Matrix  # (): the standard deviation
    noise_offsets: NDArray[np.int64]  # (2 frames,): where each frame's noise starts in the table


def draw_params(config: AugmentConfig, size: tuple[int, int], random: np.random.Generator) -> AugmentParams:
    """`size` is the source frames' height and width."""
    to_source = _draw_geometry(config, size, random)
    colour, gamma = _draw_colour(config, 1, random)
    second_colour, second_gamma = _draw_colour(config, config.relative_colour, random)
    return AugmentParams(
        to_source[:, :2],
        np.linalg.inv(to_source[1])[:2],
        np.stack([colour, second_colour @ colour])[:, :3],
        np.array([gamma, gamma * second_gamma]),
        np.array(_draw_noise(random, config)),
        random.integers(NOISE_OFFSETS, size=2),
    )


def _draw_noise(random: np.random.Generator, config: AugmentConfig) -> float:
    """One draw decides both whether and how much, so that `noise_share` changes no later draw."""
    above = random.random() - (1 - config.noise_share)
    return config.noise * above / config.noise_share if above > 0 else 0.0


def _draw_geometry(config: AugmentConfig, size: tuple[int, int], random: np.random.Generator) -> Matrix:
    """Return a 3x3 affine map for each frame, from a pixel (x, y, 1) of the crop to the source frame."""
    crop_span, source_span = np.array(config.crop[::-1]) - 1.0, np.array(size[::-1]) - 1.0
    flips = np.where(random.random(2) < [config.horizontal_flip, config.vertical_flip], -1, 1)
    stretch = np.exp(_within(random, config.stretch) * np.array([0.5, -0.5]))
    shared = _rotation(_within(random, config.rotation_degrees))
    shared[:2, :2] *= flips * stretch / log_uniform(random, *config.zoom)

    relative = _rotation(_within(random, config.relative_rotation_degrees))
    relative[:2, :2] *= np.exp(_within(random, config.relative_zoom))
    relative[:2, 2] = random.uniform(-1, 1, 2) * config.relative_shift * crop_span
    centring = np.eye(3)
    centring[:2, 2] = -crop_span / 2
    maps = np.stack([shared @ centring, shared @ relative @ centring])

    # Zoom in as far as it takes for both crops to fit inside the source frame.
    corners = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]]) * np.append(crop_span, 1)[:, None]
    reached = (maps @ corners)[:, :2]
    low, high = reached.min((0, 2)), reached.max((0, 2))
    shrink = min(1, *(np.maximum(source_span, 1e-3) / np.maximum(high - low, 1e-3)))
    # Then shift them at random. The shift is in whole pixels, so that a plain crop is not blurred.
    slack = np.floor(np.maximum(source_span - (high - low) * shrink, 0) + 1e-6).astype(int)
    maps[:, :2] *= shrink
    maps[:, :2, 2] += random.integers(slack + 1) - low * shrink
    return maps


def _draw_colour(config: AugmentConfig, strength: float, random: np.random.Generator) -> tuple[Matrix, float]:
    """Return a 4x4 affine map of (R, G, B, 1), and a gamma. `strength` scales the config's limits."""
    limits = config.brightness, config.contrast, config.saturation, config.gamma
    brightness, contrast, saturation, gamma = (np.exp(_within(random, strength * limit)) for limit in limits)
    angle = np.radians(_within(random, strength * config.hue_degrees))
    # Hue turns colours about the grey axis.
    hue = _IDENTITY + np.sin(angle) * _CROSS + (1 - np.cos(angle)) * _CROSS @ _CROSS
    colour = np.eye(4)
    colour[:3, :3] = brightness * contrast * (saturation * _IDENTITY + (1 - saturation) * _LUMA) @ hue
    colour[:3, 3] = brightness * (1 - contrast) / 2
    return colour, float(gamma)


def _rotation(degrees: float) -> Matrix:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _within(random: np.random.Generator, limit: float) -> float:
    return random.uniform(-limit, limit)
