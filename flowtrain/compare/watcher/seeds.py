"""Give a script that sets no seed the same one on both sides. A seed of its own comes later, and wins."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from typing import Any


def own_seed() -> int:
    """Ranks that draw their own data must not all draw the same."""
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdigit() else 0


def seed_numpy() -> None:
    library: Any = sys.modules["numpy.random"]
    library.seed(own_seed())
    make, count = library.default_rng, itertools.count()

    @functools.wraps(make)
    def default_rng(seed: Any = None) -> Any:
        # torch gives each loader worker a seed of its own.
        worker = sys.modules["torch"].initial_seed() if "torch.utils.data" in sys.modules else 0
        return make([own_seed(), worker, next(count)] if seed is None else seed)

    library.default_rng = default_rng
