"""Seed the global generators, from which a user's part may draw, as dropout does.

They are seeded anew in every step, so a resume needs no random state. This reads nothing from a GPU.
"""

import hashlib
import random

import numpy as np
import torch


def seed_generators(device: torch.device, *place: int | str) -> None:
    """Make what torch, NumPy and Python draw next a function of `place`, such as a seed and a step."""
    seed = int.from_bytes(hashlib.sha256(repr(place).encode()).digest()[:8], "little")
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would visit every kind of device
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)  # a CUDA graph reads the generator's state each time that it is replayed
    random.seed(seed)
    np.random.seed(seed >> 32)
