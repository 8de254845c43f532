"""Did the results change? Compares the tensors that two sides recorded from the same weights and batches."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

_EPSILON = float(np.finfo(np.float32).eps)
# Relative errors that always count as rounding.
_ROUNDING = {
    "correlation": 1e-5,
    "frames": 1e-5,
    "flow": 1e-4,
    "loss": 1e-5,
    "gradient": 1e-3,
    "updated": 1e-4,
}
# Now and then rounding moves an activation across a ReLU's kink, which changes a gradient in one step.
_KINK = 3e-2
_FLOOR_FACTOR = 4
_WORDS = {
    "correlation": "correlation {name}",
    "frames": "the {name} frames after augmentation",
    "flow": "the flow at {name}",
    "loss": "the loss",
    "gradient": "the gradient of {name}",
    "updated": "the update of {name}",
}
_Tensors = Mapping[str, Any]


@dataclass(frozen=True)
class Difference:
    tensor: str
    error: float | None  # the difference's norm over the tensor's; None if shapes differ or it is not finite
    tolerance: float

    @property
    def is_rounding(self) -> bool:
        return self.error is not None and self.error <= self.tolerance


@dataclass(frozen=True)
class Numerics:
    verdict: Literal["bit-identical", "within rounding", "different", "not comparable"]
    batches_changed: bool
    initial_weights_changed: bool
    tensors: int = 0  # how many were compared
    first_tensor: str | None = None  # that is beyond rounding
    reason: str | None = None  # why they are not comparable
    differences: list[Difference] = field(default_factory=list)  # in the order of computing


def compare_tensors(
    path_a: Path,
    path_b: Path,
    record_nudged: Callable[[], Path],
    misfit: str | None,
    hashes: tuple[dict[str, Any], dict[str, Any]],
) -> Numerics:
    """`record_nudged` runs A again with its weights off by a rounding error, to show what that does."""
    changed = hashes[0]["batches"] != hashes[1]["batches"], hashes[0]["weights"] != hashes[1]["weights"]
    a, b = (_load(path) for path in (path_a, path_b))
    # The correlation alone needs no weights, so it is compared even if nothing else can be.
    kinds = ["correlation"] if misfit else list(_WORDS)
    keys = [key for key in a if key in b and _kind(key) in kinds]
    unequal = [key for key in keys if a[key].shape != b[key].shape or a[key].tobytes() != b[key].tobytes()]
    floors: dict[str, float] = {}
    differences = _differences(unequal, a, b, floors)
    if not misfit and not all(difference.is_rounding for difference in differences):
        floors = _floors(keys, a, _load(record_nudged()))
        differences = _differences(unequal, a, b, floors)
    if first := next((found for found in differences if not found.is_rounding), None):
        return Numerics("different", *changed, len(keys), first.tensor, differences=differences)
    if misfit:
        return Numerics("not comparable", *changed, reason=misfit)
    return Numerics(
        "within rounding" if unequal else "bit-identical", *changed, len(keys), differences=differences
    )


def _floors(keys: list[str], a: _Tensors, nudged: _Tensors) -> dict[str, float]:
    """Each kind's largest error in its calmer step, since one kink must not excuse every gradient."""
    largest: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for key in keys:
        step, kind, _ = key.split("/", 2)
        largest[kind][step] = max(largest[kind].get(step, 0.0), _error(key, a, nudged) or 0.0)
    return {kind: min(steps.values()) for kind, steps in largest.items()}


def _differences(keys: list[str], a: _Tensors, b: _Tensors, floors: dict[str, float]) -> list[Difference]:
    errors = {key: _error(key, a, b) for key in keys}
    found = []
    for key, error in errors.items():
        step, kind, name = key.split("/", 2)
        tolerance = max(_ROUNDING[kind], _FLOOR_FACTOR * floors.get(kind, 0))
        if kind == "gradient":
            in_each_step = (errors.get(other, 0.0) for other in a if other.endswith(f"/{kind}/{name}"))
            if any(one is not None and one <= tolerance for one in in_each_step):
                tolerance = max(tolerance, _KINK)
        words = _WORDS[kind].format(name=name) + ("" if step == "0" else f" in step {step}")
        found.append(Difference(words, error, tolerance))
    return found


def _error(key: str, a: _Tensors, b: _Tensors) -> float | None:
    if a[key].shape != b[key].shape:
        return None
    ours, theirs = a[key].astype(np.float64), b[key].astype(np.float64)
    step, kind, _ = key.split("/", 2)
    slack = 0.0
    if kind == "updated":
        # Against the update and not the weight, beside which any update is tiny. Storing it rounds.
        slack = _EPSILON * _norm(ours)
        before = key.replace("/updated/", "/weights/", 1)
        ours, theirs = ours - a[before], theirs - b[before]
    scale = _norm(ours)
    if kind == "gradient":
        # One that is zero in theory, such as of a bias before normalisation, is nothing but rounding.
        scale = max(scale, 1e-3 * float(a[f"{step}/norm/"]))
    gap = _norm(theirs - ours)
    if not math.isfinite(gap):
        return None
    return max(0.0, gap - slack) / (scale or _norm(theirs) or 1.0)


def _load(path: Path) -> _Tensors:
    with np.load(path) as stored:
        tensors = dict(stored)
    for step in {key.partition("/")[0] for key in tensors}:
        norms = [_norm(tensors[key]) for key in tensors if key.startswith(f"{step}/gradient/")]
        tensors[f"{step}/norm/"] = np.float64(math.hypot(*norms))
    return tensors


def _kind(key: str) -> str:
    return key.split("/")[1]


def _norm(values: Any) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).sum())
