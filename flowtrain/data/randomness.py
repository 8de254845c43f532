"""Random numbers as a function of a seed and a position, never of a process's running state."""

import random as python_random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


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
    OWN_SET = 9
    OWN_ITEM = 10


def random_at(stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng([stream, *position])


@contextmanager
def seeding_global_generators(stream: Stream, *position: int) -> Iterator[None]:
    """For the user's code, which draws from these. They are put back, so that it cannot change dropout."""
    before = python_random.getstate(), np.random.get_state(), torch.get_rng_state()
    seeds = random_at(stream, *position).integers(2**32, size=3).tolist()
    python_random.seed(seeds[0])
    np.random.seed(seeds[1])
    torch.default_generator.manual_seed(seeds[2])
    try:
        yield
    finally:
        python_random.setstate(before[0])
        np.random.set_state(before[1])
        torch.set_rng_state(before[2])


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())
