"""What gradients do not show: the optimizers' settings, and the weights that are not trained."""

from __future__ import annotations

import gc
from collections.abc import Container, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from .tensors import describe, snapshot

_SAMPLE = 1024  # numbers of each untrained weight, since a frozen network may be very large
_LEFT_OUT = ("params", "initial_lr")  # a schedule may reach the same rates from another base


def weights_by_optimizer() -> list[set[int]]:
    """The ids of the weights of every optimizer that exists, whether it has stepped or not."""
    optimizers = (one for one in gc.get_objects() if issubclass(type(one), torch.optim.Optimizer))
    groups = (vars(one).get("param_groups", ()) for one in optimizers)
    held = ({id(weight) for group in own for weight in group["params"]} for own in groups)
    return list(filter(None, held))


class OptimizerSettings:
    """Two steps hide some settings: a warm-up may begin at a rate of zero, and weight decay acts slowly."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, float]] = {}  # by setting, then by weight

    def read(self, optimizer: Any, names: Mapping[int, str]) -> dict[str, Tensor]:
        """Gives each setting one number for each weight, so that their grouping does not matter."""
        for group in optimizer.param_groups:
            weights = [names[id(one)] for one in group["params"] if id(one) in names]
            for setting, value in _numbers(group) if weights else ():
                self._values.setdefault(setting, {}).update(dict.fromkeys(weights, value))
        return {
            setting: torch.tensor([values[one] for one in sorted(values)], dtype=torch.float64, device="cpu")
            for setting, values in self._values.items()
        }


def _numbers(group: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """Switches are left out, since some, such as `fused`, only choose an implementation."""
    for key, value in group.items():
        is_several = isinstance(value, (list, tuple))
        for place, one in enumerate(value if is_several else [value]) if key not in _LEFT_OUT else ():
            is_number = isinstance(one, (int, float)) and not isinstance(one, bool)
            if is_number or (isinstance(one, Tensor) and one.dim() == 0):
                yield (f"{key}[{place}]" if is_several else key), float(one)


class UntrainedWeights:
    """Weights that get no gradient may change all the same, as a moving average's do."""

    def __init__(self, weights: Mapping[int, tuple[str, Tensor]]) -> None:
        self.have_moved = False
        self._weights = weights
        self._last = {key: _sample(weight) for key, (_, weight) in weights.items()}

    def changes(self, trained: Container[int]) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Yields each name, with the values at the last call and now. Both are zeros if they are equal."""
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
    """Returns None for a weight that is lazy, quantized, offloaded or sharded."""
    is_plain = type(weight) is torch.nn.Parameter and weight.layout == torch.strided
    if not (is_plain and weight.is_floating_point()) or weight.is_meta or not weight.untyped_storage().size():
        return None
    numbers = weight.detach().flatten()
    return snapshot(numbers[:: len(numbers) // _SAMPLE | 1])
