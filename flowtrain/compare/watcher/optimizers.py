"""What the script's optimizers hold: their weights, and their settings."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

_LEFT_OUT = ("params", "initial_lr")  # a schedule may reach the same rates from another base


def weights_of_each() -> list[set[int]]:
    """The ids, for every optimizer that exists, whether it has stepped or not."""
    optimizers = (one for one in gc.get_objects() if issubclass(type(one), torch.optim.Optimizer))
    held = (
        {id(weight) for group in vars(one).get("param_groups", ()) for weight in group["params"]}
        for one in optimizers
    )
    return list(filter(None, held))


class Settings:
    """Two steps cannot show them all: a warm-up may begin at a rate of zero, and decay acts slowly."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, float]] = {}  # by setting, then by weight

    def read(self, optimizer: Any, names: Mapping[int, str]) -> dict[str, Tensor]:
        """One number for each weight, so that it does not matter how the weights are grouped."""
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
