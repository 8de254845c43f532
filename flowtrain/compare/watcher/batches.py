"""What the script reads: the contents of its first batches, and how many steps make an epoch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .steps import Listener
from .tensors import describe, leaves, snapshot

_STORED_BATCHES = 4  # later ones only get a digest


class Batches:
    """Counted from the run's start, since a side that reads one further ahead has the same batches."""

    def __init__(self, keep: Callable[[str, Tensor], None]) -> None:
        self._keep, self._is_open = keep, True
        self._digests: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, source: str, batch: Any) -> None:
        """`source` is "batch" for a DataLoader's, and "announced" for one that the script points out."""
        if not self._is_open:
            return
        self._counts[source] += 1
        for name, tensor in leaves(batch):
            key = f"0/{source}/{self._counts[source]}/{name}"
            if self._counts[source] <= _STORED_BATCHES:
                self._keep(key, tensor)
            self._digests[key] = describe(snapshot(tensor))["digest"]

    def finish(self) -> dict[str, str]:
        self._is_open = False
        return self._digests


class EpochLength(Listener):
    """By the loader that is read most often. The first step is left out, since it may read ahead."""

    def __init__(self) -> None:
        self._steps = 0
        self._batches: Counter[int | None] = Counter()  # by the length of their loader

    def on_batch(self, batch: Any, batches_per_epoch: int | None) -> None:
        self._batches[batches_per_epoch] += bool(self._steps)

    def after_step(self) -> None:
        self._steps += 1

    def in_steps(self) -> int | None:
        [(length, count)] = self._batches.most_common(1) or [(None, 0)]
        each_step = max(1, round(count / max(1, self._steps - 1)))
        return length and -(-length // each_step)
