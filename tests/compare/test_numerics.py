import numpy as np
import pytest

from flowtrain.compare.analysis.numerics import compare_tensors

DIGESTS = {"0/batch/9/flow": "b"}
GRADIENTS = ("1/gradient/head", "2/gradient/head")


def tensors():
    random = np.random.default_rng(0)
    found = {"0/correlation/backward at level 2, first input": random.normal(size=99)}
    found |= {"0/initial/head": random.normal(size=99), "0/batch/1/flow": random.normal(size=(9, 2))}
    for step in "12":
        weights = random.normal(size=99)
        found |= {f"{step}/weights/head": weights, f"{step}/loss/": random.normal(size=99)}
        found |= {f"{step}/gradient/head": random.normal(size=99), f"{step}/gradient/bias": np.full(3, 1e-9)}
        found[f"{step}/updated/head"] = weights + 1e-4
    return {key: values.astype(np.float32) for key, values in found.items()}


def compare(edits, perturbed=None, digests=DIGESTS, both=None):
    def record(changes):
        shared = {key: (both or {}).get(key, np.copy)(v) for key, v in tensors().items()}
        return {key: changes.get(key, np.copy)(v) for key, v in shared.items()}

    return compare_tensors(record({}), record(edits), lambda: record(perturbed or {}), (DIGESTS, digests))


def scaled(error, *keys):
    return dict.fromkeys(keys, lambda values: values * np.float32(1 + error))


@pytest.mark.parametrize(
    ("edits", "verdict", "first"),
    [
        ({}, "bit-identical", None),
        (scaled(1e-6, "1/loss/", *GRADIENTS), "within rounding", None),
        (scaled(0.01, GRADIENTS[0]), "within rounding", None),  # a kink, in one step
        (scaled(3, "1/gradient/bias", "2/gradient/bias"), "within rounding", None),  # zero but for rounding
        (
            {"1/updated/head": lambda w: np.nextafter(w, np.float32(9)) * (w > 0) + w * (w <= 0)},
            "within rounding",
            None,
        ),
        (scaled(0.003, *GRADIENTS), "different", "the gradient of head in step 1"),
        (scaled(0.1, GRADIENTS[1]), "different", "the gradient of head in step 2"),
        (scaled(0.01, "2/loss/", "2/updated/head"), "different", "the loss in step 2"),
        ({"1/updated/head": lambda w: w + np.float32(1e-5)}, "different", "the update of head in step 1"),
        (scaled(np.nan, GRADIENTS[0]), "different", "the gradient of head in step 1"),
        ({"1/loss/": lambda flow: flow[1:]}, "different", "the loss in step 1"),
    ],
)
def test_the_verdict_names_the_first_tensor(edits, verdict, first):
    found = compare(edits)
    assert (found.verdict, found.first_tensor) == (verdict, first)


def test_what_rounding_does_to_a_itself_is_allowed():
    assert compare(scaled(0.01, *GRADIENTS), perturbed=scaled(0.005, *GRADIENTS)).verdict == "within rounding"


def test_one_kink_in_a_itself_excuses_nothing():
    assert compare(scaled(0.01, *GRADIENTS), perturbed=scaled(0.02, GRADIENTS[0])).verdict == "different"


def test_with_weights_of_another_shape_only_the_correlation_is_compared():
    narrower = {"0/initial/head": lambda weights: weights[1:]}
    found = compare(narrower | scaled(1, *GRADIENTS))
    assert (found.verdict, found.reason) == (
        "not comparable",
        "the initial value of head is 99 in A and 98 in B",
    )
    wrong_kernel = scaled(1e-4, "0/correlation/backward at level 2, first input")
    assert compare(narrower | wrong_kernel).first_tensor == "correlation backward at level 2, first input"


@pytest.mark.parametrize("keys", [["0/initial/head"], ["0/batch/1/flow"], GRADIENTS])
def test_a_script_that_does_not_repeat_itself_neither_passes_nor_blames_the_commit(keys):
    found = compare(scaled(0.5, *keys), perturbed=scaled(0.4, *keys))
    assert (found.verdict, "two runs of A" in found.reason) == ("not comparable", True)


@pytest.mark.parametrize(
    ("edits", "verdict", "first"),
    [
        ({"0/batch/1/flow": np.fliplr}, "different", "`flow` of batch 1"),
        (scaled(1e-7, "0/batch/1/flow"), "within rounding", None),
        ({}, "different", "`flow` of batch 9"),
    ],
)
def test_a_side_s_own_batches_count(edits, verdict, first):
    found = compare(edits, digests={"0/batch/9/flow": "c"})
    assert (found.verdict, found.first_tensor, found.batches_changed) == (verdict, first, True)
    assert found.from_same_inputs != "different"


def test_a_side_s_own_first_weights_count():
    assert compare(scaled(-1, "0/initial/head")).first_tensor == "the initial value of head"


@pytest.mark.parametrize(
    "both", [scaled(np.nan, GRADIENTS[0]), scaled(-1, *GRADIENTS, "1/gradient/bias", "2/gradient/bias")]
)
def test_what_shows_nothing_on_either_side_does_not_pass(both):
    found = compare({}, both=both)
    assert (found.verdict, found.passes) == ("not comparable", False)


def test_a_step_with_no_gradient_excuses_no_other():
    found = compare(scaled(0.025, GRADIENTS[1]), both=scaled(-1, GRADIENTS[0]))
    assert found.first_tensor == "the gradient of head in step 2"
