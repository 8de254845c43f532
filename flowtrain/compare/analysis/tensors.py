"""Read the tensors that the watcher recorded, and measure how far apart two recordings are."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_EPSILON = float(np.finfo(np.float32).eps)
# For each kind of tensor: the relative error that always counts as rounding, and what the report calls it.
KINDS = {
    "initial": (1e-5, "the initial value of {name}"),
    "batch": (1e-5, "{name}"),  # from a DataLoader
    "announced": (1e-5, "{name}"),  # a batch that the script pointed out
    "fed": (1e-5, "the network's input {name}"),
    "correlation": (1e-5, "correlation {name}"),
    "output": (1e-4, "the output of {name}"),
    "loss": (1e-5, "the loss{name}"),
    "passed": (1e-3, "the gradient that {name} passes back"),
    "gradient": (1e-3, "the gradient of {name}"),
    "applied": (1e-3, "the clipped or scaled gradient of {name}"),  # as the optimizer gets it
    "setting": (1e-5, "the optimizer's {name}"),
    "updated": (1e-4, "the update of {name}"),
    "untrained": (1e-4, "the change of {name}"),  # a weight that gets no gradient
    "buffer": (1e-4, "the buffer {name}"),
}
COMPUTED = ("correlation", "loss", "gradient", "applied", "setting", "updated", "untrained", "buffer")
GRADIENTS = ("passed", "gradient", "applied")
# Now and then rounding moves an activation across a ReLU's kink, which changes a gradient in one step.
_KINK = 3e-2
_FLOOR_FACTOR = 4
_TELLING_FRACTION = 0.1  # a step vouches for a gradient only if the gradient has this much of its size there
_Tensors = Mapping[str, Any]


@dataclass(frozen=True)
class TensorDifference:
    tensor: str
    error: float | None  # the difference's norm over the tensor's; None if shapes differ or it is not finite
    tolerance: float

    @property
    def is_rounding(self) -> bool:
        return self.error is not None and self.error <= self.tolerance


class Recording(Mapping[str, Any]):
    """The keys are "STEP/KIND/NAME", in the order of computing. A tensor is read when it is needed."""

    def __init__(self, folder: Path, store: Path) -> None:
        self._store = store
        self._entries: dict[str, dict[str, Any]] = {}
        for rank in range(len(list(folder.glob("rank-*.json")))):
            if (path := folder / f"rank-{rank}.json").exists():
                entries = json.loads(path.read_text(encoding="utf-8"))["entries"]
                self._entries |= {key + f" on rank {rank}" * bool(rank): one for key, one in entries.items()}

    def __getitem__(self, key: str) -> Any:
        entry = self._entries[key]
        return np.fromfile(self._store / entry["digest"], entry["dtype"]).reshape(entry["shape"])

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class RecordingPair:
    """Measures the errors of recording `b` against recording `a`."""

    def __init__(self, a: _Tensors, b: _Tensors) -> None:
        self.a, self.b = a, b
        self._steps = list(dict.fromkeys(key.partition("/")[0] for key in a))
        self.error, self._whole_norm = cache(self._error), cache(self._norm_of_all)

    def keys(self, *kinds: str) -> list[str]:
        """The keys of these kinds that both recordings have."""
        return [key for key in self.a if kind_of(key) in kinds and key in self.b]

    def one_sided(self, kind: str) -> list[str]:
        return [
            key for key in (*self.a, *self.b) if kind_of(key) == kind and (key in self.a) != (key in self.b)
        ]

    def unequal(self, keys: Iterable[str]) -> list[str]:
        def is_equal(ours: Any, theirs: Any) -> bool:
            return bool(ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes())

        return [key for key in keys if not is_equal(self.a[key], self.b[key])]

    def is_finite_somewhere(self, key: str) -> bool:
        return bool(np.isfinite(self.a[key]).all() or np.isfinite(self.b[key]).all())

    def misfit(self, *kinds: str) -> str | None:
        """Says why the recordings cannot be compared, if their weights or shapes differ."""
        for key in self.one_sided("initial"):
            return f"only {'A' if key in self.a else 'B'} has the weight {key.split('/', 2)[2]}"
        for key in self.keys(*kinds):
            ours, theirs = ("x".join(map(str, side[key].shape)) for side in (self.a, self.b))
            if ours != theirs:
                return f"{in_words(key)} is {ours} in A and {theirs} in B"
        return None

    def fed_differences(self) -> list[TensorDifference]:
        """These are only a hint, since a side that computes the same may call another module first."""
        return [one for one in self.differences(self.keys("fed")) if one.error and not one.is_rounding]

    def floors(self) -> dict[str, float]:
        """Each kind's largest error in its calmer step, since one kink must not excuse every gradient."""
        largest: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for key in self.keys(*COMPUTED):
            step, kind, _ = key.split("/", 2)
            largest[kind][step] = max(largest[kind].get(step, 0.0), self.error(key) or 0.0)
        return {kind: min(steps.values()) for kind, steps in largest.items()}

    def differences(
        self, keys: list[str], floors: Mapping[str, float] | None = None
    ) -> list[TensorDifference]:
        found = []
        for key in self.unequal(keys):
            kind = kind_of(key)
            tolerance = max(KINDS[kind][0], _FLOOR_FACTOR * (floors or {}).get(kind, 0))
            if kind in GRADIENTS and self._is_right_in_some_step(key, tolerance):
                tolerance = max(tolerance, _KINK)
            found.append(TensorDifference(in_words(key), self.error(key), tolerance))
        return found

    def _is_right_in_some_step(self, key: str, tolerance: float) -> bool:
        twins = (f"{step}/{key.partition('/')[2]}" for step in self._steps)
        shared = (other for other in twins if other in self.a and other in self.b)
        telling = (
            other for other in shared if _norm(self.a[other]) >= _TELLING_FRACTION * _norm(self.a[key])
        )
        return any(error is not None and error <= tolerance for error in map(self.error, telling))

    def _error(self, key: str) -> float | None:
        ours, theirs = self.a[key].astype(np.float64), self.b[key].astype(np.float64)
        if ours.shape != theirs.shape:
            return None
        step, kind, _ = key.split("/", 2)
        slack = 0.0
        if kind in ("updated", "untrained"):
            # Compare the updates, since beside the weight any update is tiny. Storing the weight rounds it.
            slack = _EPSILON * (_norm(ours) or _norm(theirs))
            before = key.replace(f"/{kind}/", "/weights/" if kind == "updated" else "/earlier/", 1)
            ours, theirs = ours - self.a[before], theirs - self.b[before]
        is_masked = ((ours == theirs) & np.isinf(ours)) | (np.isnan(ours) & np.isnan(theirs))
        ours, theirs = ours[~is_masked], theirs[~is_masked]
        scale = _norm(ours)
        if kind in ("gradient", "applied"):
            # A gradient that is zero in theory, as for a bias before normalisation, is all rounding.
            scale = max(scale, 1e-3 * self._whole_norm(f"{step}/{kind}/"))
        gap = _norm(theirs - ours)
        return max(0.0, gap - slack) / (scale or _norm(theirs) or 1.0) if math.isfinite(gap) else None

    def _norm_of_all(self, prefix: str) -> float:
        return math.hypot(*(_norm(self.a[key]) for key in self.a if key.startswith(prefix)))


def in_words(key: str) -> str:
    step, kind, name = key.split("/", 2)
    if kind in ("batch", "announced"):
        number, _, part = name.partition("/")
        name = f"`{part}` of batch {number}" if part.strip() else f"batch {number}"
    return KINDS[kind][1].format(name=name) + ("" if step == "0" else f" in step {step}")


def kind_of(key: str) -> str:
    return key.split("/")[1]


def _norm(values: Any) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).sum())
