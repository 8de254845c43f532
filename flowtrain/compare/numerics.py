"""Did the results change? Compares what two sides start from, and what they compute from the same start."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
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
    "initial": 1e-5,
    "input": 1e-5,
}
_OWN = ("initial", "input")  # what each side makes for itself, before it is given A's
# Now and then rounding moves an activation across a ReLU's kink, which changes a gradient in one step.
_KINK = 3e-2
_FLOOR_FACTOR = 4
_TELLING_SHARE = 0.1  # a step shows that a gradient is right only if it has this much of its size there
_WORDS = {
    "correlation": "correlation {name}",
    "frames": "the {name} frames after augmentation",
    "flow": "the flow at {name}",
    "loss": "the loss",
    "gradient": "the gradient of {name}",
    "updated": "the update of {name}",
    "initial": "the initial value of {name}",
    "input": "`{name}` of the batch that was read",
}
_Tensors = Mapping[str, Any]
Verdict = Literal["bit-identical", "within rounding", "different", "not comparable"]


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
    verdict: Verdict
    batches_changed: bool
    initial_weights_changed: bool
    tensors: int = 0  # how many were compared
    first_tensor: str | None = None  # that is beyond rounding
    reason: str | None = None  # why they are not comparable
    differences: list[Difference] = field(default_factory=list)  # in the order of computing
    from_same_inputs: Verdict | None = None  # the verdict without each side's own batches and initial weights

    @property
    def passes(self) -> bool:
        """What could not be checked does not."""
        return self.verdict in ("bit-identical", "within rounding")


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
    computed = _from_same_inputs(a, b, record_nudged, misfit)
    own = _differences(_unequal([key for key in a if key in b and _kind(key) in _OWN], a, b), a, b, {})
    if changed[0] and not any("batch" in found.tensor for found in own):
        own.append(Difference("a later batch", None, 0.0))  # of which there is only a hash
    found = replace(computed, batches_changed=changed[0], initial_weights_changed=changed[1])
    found = replace(found, differences=[*found.differences, *own], from_same_inputs=computed.verdict)
    if not (computed.passes and own):
        return found
    first = next((one.tensor for one in own if not one.is_rounding), None)
    return replace(found, verdict="different" if first else "within rounding", first_tensor=first)


def _from_same_inputs(
    a: _Tensors, b: _Tensors, record_nudged: Callable[[], Path], misfit: str | None
) -> Numerics:
    # The correlation alone needs no weights, so it is compared even if nothing else can be.
    kinds = ["correlation"] if misfit else [kind for kind in _WORDS if kind not in _OWN]
    keys = [key for key in a if key in b and _kind(key) in kinds]
    unchecked = [key for key in keys if not (np.isfinite(a[key]).all() or np.isfinite(b[key]).all())]
    unequal = _unequal([key for key in keys if key not in unchecked], a, b)
    differences = _differences(unequal, a, b, {})
    if not misfit and not all(difference.is_rounding for difference in differences):
        differences = _differences(unequal, a, b, _floors(keys, a, _load(record_nudged())))
    if first := next((found for found in differences if not found.is_rounding), None):
        return Numerics("different", False, False, len(keys), first.tensor, differences=differences)
    if unchecked:
        misfit = misfit or f"{_in_words(unchecked[0])} is not finite on either side"
    elif not any(_kind(key) == "gradient" and a[key].any() for key in keys):
        misfit = misfit or "the sides share no gradient that is not zero"
    if misfit:
        return Numerics("not comparable", False, False, reason=misfit)
    verdict: Verdict = "within rounding" if unequal else "bit-identical"
    return Numerics(verdict, False, False, len(keys), differences=differences)


def _unequal(keys: list[str], a: _Tensors, b: _Tensors) -> list[str]:
    return [key for key in keys if a[key].shape != b[key].shape or a[key].tobytes() != b[key].tobytes()]


def _in_words(key: str) -> str:
    step, kind, name = key.split("/", 2)
    return _WORDS[kind].format(name=name) + ("" if step == "0" else f" in step {step}")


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
        _, kind, name = key.split("/", 2)
        tolerance = max(_ROUNDING[kind], _FLOOR_FACTOR * floors.get(kind, 0))
        if kind == "gradient":
            steps = (other for other in a if other.endswith(f"/{kind}/{name}"))
            telling = (other for other in steps if _norm(a[other]) >= _TELLING_SHARE * _norm(a[key]))
            in_each_step = (errors.get(other, 0.0) for other in telling)
            if any(one is not None and one <= tolerance for one in in_each_step):
                tolerance = max(tolerance, _KINK)
        found.append(Difference(_in_words(key), error, tolerance))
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
