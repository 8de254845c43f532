"""Draw one pair's augmentation on the host: a few numbers, which the device then applies."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowtrain.data.randomness import log_uniform
from flowtrain.errors import require, require_size

Matrix = NDArray[np.float64]

NOISE_OFFSETS = 2**20
_LUMA = np.array([0.299, 0.587, 0.114])
_SAME = np.eye(3)
_CROSS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)


@dataclass
class AugmentConfig:
    """Every default changes nothing. A single number is the largest change either way."""

    crop: list[int] = field(default_factory=lambda: [384, 448])  # height, width
    zoom: list[float] = field(default_factory=lambda: [1.0, 1.0])  # least, most
    stretch: float = 0.0  # of the log of the aspect ratio
    rotation_degrees: float = 0.0
    horizontal_flip: float = 0.0  # probability
    vertical_flip: float = 0.0
    # Of the second frame against the first, which changes the motion.
    relative_shift: float = 0.0  # share of the crop
    relative_zoom: float = 0.0
    relative_rotation_degrees: float = 0.0
    brightness: float = 0.0  # of the log of the gain, as are the next three
    contrast: float = 0.0
    saturation: float = 0.0
    gamma: float = 0.0
    hue_degrees: float = 0.0
    relative_colour: float = 0.0  # the second frame's own change, as a share of the five above
    noise: float = 0.0  # the largest standard deviation, on a scale of 0 to 1
    noise_share: float = 1.0  # of the pairs; the rest get none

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
    noise: Matrix  # ()
    noise_offsets: NDArray[np.int64]  # (2 frames,)


def draw_params(config: AugmentConfig, size: tuple[int, int], random: np.random.Generator) -> AugmentParams:
    """`size` is the source frames' height and width."""
    to_source = _draw_geometry(config, size, random)
    colour, gamma = _draw_colour(config, 1, random)
    own_colour, own_gamma = _draw_colour(config, config.relative_colour, random)
    return AugmentParams(
        to_source[:, :2],
        np.linalg.inv(to_source[1])[:2],
        np.stack([colour, own_colour @ colour])[:, :3],
        np.array([gamma, gamma * own_gamma]),
        np.array(_draw_noise(random, config)),
        random.integers(NOISE_OFFSETS, size=2),
    )


def _draw_noise(random: np.random.Generator, config: AugmentConfig) -> float:
    """One draw decides both whether and how much, so the share moves no later draw."""
    above = random.random() - (1 - config.noise_share)
    return config.noise * above / config.noise_share if above > 0 else 0.0


def _draw_geometry(config: AugmentConfig, size: tuple[int, int], random: np.random.Generator) -> Matrix:
    """Two 3x3 maps. The crop is zoomed in as far as it takes for both to stay inside the source."""
    crop_span, source_span = np.array(config.crop[::-1]) - 1.0, np.array(size[::-1]) - 1.0
    flips = np.where(random.random(2) < [config.horizontal_flip, config.vertical_flip], -1, 1)
    stretch = np.exp(_spread(random, config.stretch) * np.array([0.5, -0.5]))
    shared = _rotation(_spread(random, config.rotation_degrees))
    shared[:2, :2] *= flips * stretch / log_uniform(random, *config.zoom)

    relative = _rotation(_spread(random, config.relative_rotation_degrees))
    relative[:2, :2] *= np.exp(_spread(random, config.relative_zoom))
    relative[:2, 2] = random.uniform(-1, 1, 2) * config.relative_shift * crop_span
    centring = np.eye(3)
    centring[:2, 2] = -crop_span / 2
    maps = np.stack([shared @ centring, shared @ relative @ centring])

    corners = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]]) * np.append(crop_span, 1)[:, None]
    reached = (maps @ corners)[:, :2]
    low, high = reached.min((0, 2)), reached.max((0, 2))
    shrink = min(1, *(np.maximum(source_span, 1e-3) / np.maximum(high - low, 1e-3)))
    # Whole pixels, so that a plain crop is not blurred by interpolation.
    slack = np.floor(np.maximum(source_span - (high - low) * shrink, 0) + 1e-6).astype(int)
    maps[:, :2] *= shrink
    maps[:, :2, 2] += random.integers(slack + 1) - low * shrink
    return maps


def _draw_colour(config: AugmentConfig, share: float, random: np.random.Generator) -> tuple[Matrix, float]:
    """A 4x4 map of (R, G, B, 1), and a gamma."""
    limits = config.brightness, config.contrast, config.saturation, config.gamma
    brightness, contrast, saturation, gamma = (np.exp(_spread(random, share * limit)) for limit in limits)
    angle = np.radians(_spread(random, share * config.hue_degrees))
    # Hue turns colours about the grey axis.
    hue = _SAME + np.sin(angle) * _CROSS + (1 - np.cos(angle)) * _CROSS @ _CROSS
    colour = np.eye(4)
    colour[:3, :3] = brightness * contrast * (saturation * _SAME + (1 - saturation) * _LUMA) @ hue
    colour[:3, 3] = brightness * (1 - contrast) / 2
    return colour, float(gamma)


def _rotation(degrees: float) -> Matrix:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _spread(random: np.random.Generator, limit: float) -> float:
    return random.uniform(-limit, limit)
