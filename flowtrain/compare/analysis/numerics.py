"""Did the results change? Compares what two sides start from, and what they compute from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from flowtrain.compare.analysis.tensors import (
    COMPUTED,
    GRADIENTS,
    KINDS,
    RecordingPair,
    TensorDifference,
    in_words,
    kind_of,
)

_HIGHEST_FLOOR = 0.05  # beyond this it is chance and not rounding, and would excuse any fault
_Tensors = Mapping[str, Any]
Verdict = Literal["bit-identical", "within rounding", "different", "not comparable"]


@dataclass(frozen=True)
class Numerics:
    verdict: Verdict
    batches_changed: bool = False
    initial_weights_changed: bool = False
    tensors: int = 0  # how many were compared
    first_tensor: str | None = None  # the first that is beyond rounding
    reason: str | None = None  # why they are not comparable
    differences: list[TensorDifference] = field(default_factory=list)  # in the order of computing
    from_same_inputs: Verdict | None = None  # the verdict on what was computed from equal weights and batches
    module: str | None = None  # in which the difference begins
    module_pass: Literal["forward", "backward"] | None = None

    @property
    def passes(self) -> bool:
        """Results that could not be checked do not pass."""
        return self.verdict in ("bit-identical", "within rounding")


def compare_tensors(
    a: _Tensors,
    b: _Tensors,
    record_perturbed: Callable[[], _Tensors],
    digests: tuple[Mapping[str, str], Mapping[str, str]] = ({}, {}),
) -> Numerics:
    """Checks the initial weights and the batches first, and what was computed only if those agree.

    `record_perturbed` runs A again with its weights off by a rounding error, to show what rounding does.
    `digests` are the hashes of each side's batches, including those that were not stored.
    """
    pair, perturbed = RecordingPair(a, b), cache(lambda: RecordingPair(a, record_perturbed()))
    source = "announced" if pair.keys("announced") else "batch"
    weights, batches = pair.differences(pair.keys("initial")), pair.differences(pair.keys(source))
    misfit = pair.misfit("initial", source)
    if misfit or _first_beyond([*weights, *batches]):
        found = _judge(pair, pair.keys("correlation"), {})  # only it still has the same inputs
        if found.passes:
            found = _not_comparable(misfit) if misfit else _blame([*weights, *batches], perturbed())
    else:
        found = _from_same_inputs(pair, perturbed)
        later = (key for key, digest in digests[0].items() if digests[1].get(key, digest) != digest)
        unequal = [TensorDifference(in_words(key), None, 0.0) for key in later if kind_of(key) == source]
        batches = batches or unequal[:1]
        if found.passes and (weights or batches):
            own = _blame([*weights, *batches], perturbed())
            found = replace(found, verdict=own.verdict, first_tensor=own.first_tensor, reason=own.reason)
        elif str(found.first_tensor).startswith("the loss") and (fed := pair.fed_differences()):
            found = replace(found, first_tensor=fed[0].tensor, differences=[*fed, *found.differences])
            if not pair.keys(source):  # with no loader, the network's input is the best view of the batch
                return replace(found, batches_changed=True, from_same_inputs=None)
    return replace(
        found,
        batches_changed=bool(batches),
        initial_weights_changed=bool(weights or pair.one_sided("initial")),
        differences=[*found.differences, *weights, *batches],
    )


def locate(numerics: Numerics, a: _Tensors, b: _Tensors) -> Numerics:
    """Adds the module in which a difference begins, from recordings of what each module computes."""
    pair = RecordingPair(a, b)
    keys = [key for key in pair.keys("output", "loss", "passed", "gradient") if a[key].shape == b[key].shape]
    errors = {
        key: error
        for key in pair.unequal(keys)
        if (error := pair.error(key)) is None or error > KINDS[kind_of(key)][0]
    }
    # What begins far below the largest error is rounding that came before the fault.
    least = 0.01 * min(1.0, max((error or 1.0 for error in errors.values()), default=0.0))
    key = next((key for key, error in errors.items() if error is None or error >= least), "0/loss/")
    _, kind, name = key.split("/", 2)
    module = name.rpartition("." if kind == "gradient" else "#")[0]
    if kind == "loss" or not module:
        return numerics
    return replace(numerics, module=module, module_pass="forward" if kind == "output" else "backward")


def _blame(own: list[TensorDifference], perturbed: RecordingPair) -> Numerics:
    """The verdict if the sides' own weights or batches are not equal."""
    if not (first := _first_beyond(own)):
        return Numerics("within rounding")
    return _unrepeatable(perturbed) or Numerics("different", first_tensor=first)


def _from_same_inputs(pair: RecordingPair, perturbed: Callable[[], RecordingPair]) -> Numerics:
    keys = pair.keys(*COMPUTED)
    results = (key for key in keys if kind_of(key) not in ("buffer", "setting"))  # those may hold infinity
    unchecked = [key for key in results if not pair.is_finite_somewhere(key)]
    keys = [key for key in keys if key not in unchecked]
    found = _judge(pair, keys, {})
    if found.verdict == "different":
        found = _judge(pair, keys, perturbed().floors())
        if not str(found.first_tensor).startswith("correlation"):
            found = _unrepeatable(perturbed()) or found
    if not found.passes:
        return found
    if unchecked:
        return _not_comparable(f"{in_words(unchecked[0])} is not finite on either side")
    if not any(pair.a[key].any() for key in keys if kind_of(key) in GRADIENTS):
        return _not_comparable("the sides share no gradient that is not zero")
    return found


def _judge(pair: RecordingPair, keys: list[str], floors: dict[str, float]) -> Numerics:
    differences = pair.differences(keys, floors)
    first = _first_beyond(differences)
    verdict: Verdict = "different" if first else "within rounding" if differences else "bit-identical"
    return Numerics(verdict, False, False, len(keys), first, None, differences, verdict)


def _unrepeatable(perturbed: RecordingPair) -> Numerics | None:
    first = _first_beyond(perturbed.differences(perturbed.keys("initial", "batch", "announced")))
    if not first and perturbed.floors().get("gradient", 0) > _HIGHEST_FLOOR:
        first = _first_beyond(perturbed.differences(perturbed.keys("loss", "gradient")))
    reason = f"{first} differs even between two runs of A, as when the seed comes from the clock"
    return _not_comparable(reason) if first else None


def _not_comparable(reason: str) -> Numerics:
    return Numerics("not comparable", reason=reason, from_same_inputs="not comparable")


def _first_beyond(differences: list[TensorDifference]) -> str | None:
    return next((one.tensor for one in differences if not one.is_rounding), None)
