"""Random numbers as a function of a seed and a position, never of a process's running state."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Keeps unrelated draws apart. Changing a value changes every run."""

    ORDER = 1
    AUGMENTATION = 2
    NOISE = 3
    TEXTURE = 4
    SCENE = 5
    SUBSTITUTE = 6
    VARIED_SCENE = 7
    FLATNESS = 8


def random_at(stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng([stream, *position])


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())
