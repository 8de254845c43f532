"""Weights that get no gradient, but that may change all the same, such as a moving average's."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

import torch
from torch import Tensor

from .tensors import describe, snapshot

_SAMPLE = 1024  # numbers of each, since a frozen network may be far larger than the trained one


class Followers:
    def __init__(self, weights: Mapping[int, tuple[str, Tensor]]) -> None:
        self.have_moved = False
        self._weights = weights
        self._last = {key: _sample(weight) for key, (_, weight) in weights.items()}

    def changes(self, trained: Container[int]) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each one's name, and its values at the last call and now. Both are zeros if it has not moved."""
        for key, (name, weight) in self._weights.items():
            before, now = self._last[key], None if key in trained else _sample(weight)
            self._last[key] = now
            if before is None or now is None or before.shape != now.shape:
                continue
            if describe(before) == describe(now):
                before = now = torch.zeros_like(now)
            else:
                self.have_moved = True
            yield name, before, now


def _sample(weight: Tensor) -> Tensor | None:
    """None for one that is lazy, quantized, offloaded or sharded."""
    is_plain = type(weight) is torch.nn.Parameter and weight.layout == torch.strided
    if (
        not is_plain
        or not weight.is_floating_point()
        or weight.is_meta
        or not weight.untyped_storage().size()
    ):
        return None
    numbers = weight.detach().flatten()
    return snapshot(numbers[:: len(numbers) // _SAMPLE | 1])
