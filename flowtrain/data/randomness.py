"""Random numbers as a function of a seed and a position, never of a process's running state."""

import hashlib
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
    FAR_SCENE = 11
    FOOTAGE = 12


def random_at(stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng([stream, *position])


def seed_generators(device: torch.device, *place: int | str) -> None:
    """Make what torch, NumPy and Python draw next a function of `place`, such as a seed and a step.

    A user's part may draw from them, as dropout does. Each step seeds them, so a resume needs no state.
    """
    seed = int.from_bytes(hashlib.sha256(repr(place).encode()).digest()[:8], "little")
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would visit every kind of device
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)  # a CUDA graph reads the generator's state each time that it is replayed
    python_random.seed(seed)
    np.random.seed(seed >> 32)


@contextmanager
def seeding_global_generators(stream: Stream, *position: int) -> Iterator[None]:
    """For the user's code, which draws from these. They are put back, so that it cannot change dropout."""
    before = python_random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed_generators(torch.device("cpu"), stream.name, *map(int, position))
    try:
        yield
    finally:
        python_random.setstate(before[0])
        np.random.set_state(before[1])
        torch.set_rng_state(before[2])


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())
