import numpy as np
import pytest

from flowtrain.compare.numerics import compare_tensors

HASHES = {"weights": "w", "batches": ["b"]}
GRADIENTS = ("1/gradient/head", "2/gradient/head")


def tensors():
    random = np.random.default_rng(0)
    found = {"0/correlation/backward at level 2, first input": random.normal(size=99)}
    found |= {"0/initial/head": random.normal(size=99), "1/input/flow": random.normal(size=(9, 2))}
    for step in "12":
        weights = random.normal(size=99)
        found |= {f"{step}/weights/head": weights, f"{step}/flow/level 2": random.normal(size=99)}
        found |= {f"{step}/gradient/head": random.normal(size=99), f"{step}/gradient/bias": np.full(3, 1e-9)}
        found[f"{step}/updated/head"] = weights + 1e-4
    return {key: values.astype(np.float32) for key, values in found.items()}


@pytest.fixture
def compare(tmp_path):
    def run(edits, nudged=None, misfit=None, hashes=HASHES, both=None):
        for name, changes in (("a", {}), ("b", edits), ("nudged", nudged or {})):
            shared = {key: (both or {}).get(key, np.copy)(v) for key, v in tensors().items()}
            np.savez(tmp_path / name, **{key: changes.get(key, np.copy)(v) for key, v in shared.items()})
        return compare_tensors(
            tmp_path / "a.npz", tmp_path / "b.npz", lambda: tmp_path / "nudged.npz", misfit, (HASHES, hashes)
        )

    return run


def scaled(error, *keys):
    return dict.fromkeys(keys, lambda values: values * np.float32(1 + error))


@pytest.mark.parametrize(
    ("edits", "verdict", "first"),
    [
        ({}, "bit-identical", None),
        (scaled(1e-6, "1/flow/level 2", *GRADIENTS), "within rounding", None),
        (scaled(0.01, GRADIENTS[0]), "within rounding", None),  # a kink, in one step
        (scaled(3, "1/gradient/bias", "2/gradient/bias"), "within rounding", None),  # zero but for rounding
        (
            {"1/updated/head": lambda w: np.nextafter(w, np.float32(9)) * (w > 0) + w * (w <= 0)},
            "within rounding",
            None,
        ),
        (scaled(0.003, *GRADIENTS), "different", "the gradient of head in step 1"),
        (scaled(0.1, GRADIENTS[1]), "different", "the gradient of head in step 2"),
        (scaled(0.01, "2/flow/level 2", "2/updated/head"), "different", "the flow at level 2 in step 2"),
        ({"1/updated/head": lambda w: w + np.float32(1e-5)}, "different", "the update of head in step 1"),
        (scaled(np.nan, GRADIENTS[0]), "different", "the gradient of head in step 1"),
        ({"1/flow/level 2": lambda flow: flow[1:]}, "different", "the flow at level 2 in step 1"),
    ],
)
def test_the_verdict_names_the_first_tensor(compare, edits, verdict, first):
    found = compare(edits)
    assert (found.verdict, found.first_tensor) == (verdict, first)


def test_what_rounding_does_to_a_itself_is_allowed(compare):
    assert compare(scaled(0.01, *GRADIENTS), nudged=scaled(0.005, *GRADIENTS)).verdict == "within rounding"


def test_one_kink_in_a_itself_excuses_nothing(compare):
    assert compare(scaled(0.01, *GRADIENTS), nudged=scaled(0.02, GRADIENTS[0])).verdict == "different"


def test_with_other_weights_only_the_correlation_is_compared(compare):
    assert compare(scaled(1, *GRADIENTS), misfit="why").verdict == "not comparable"
    wrong_kernel = scaled(1e-4, "0/correlation/backward at level 2, first input")
    assert compare(wrong_kernel, misfit="why").first_tensor == "correlation backward at level 2, first input"


@pytest.mark.parametrize(
    ("edits", "verdict", "first"),
    [
        ({"1/input/flow": np.fliplr}, "different", "`flow` of the batch that was read in step 1"),
        (scaled(1e-7, "1/input/flow"), "within rounding", None),
        ({}, "different", "a later batch"),
    ],
)
def test_a_side_s_own_batches_count(compare, edits, verdict, first):
    found = compare(edits, hashes=HASHES | {"batches": ["c"]})
    assert (found.verdict, found.first_tensor, found.from_same_inputs) == (verdict, first, "bit-identical")


def test_a_side_s_own_first_weights_count(compare):
    assert compare(scaled(-1, "0/initial/head")).first_tensor == "the initial value of head"


@pytest.mark.parametrize(
    "both", [scaled(np.nan, GRADIENTS[0]), scaled(-1, *GRADIENTS, "1/gradient/bias", "2/gradient/bias")]
)
def test_what_shows_nothing_on_either_side_does_not_pass(compare, both):
    found = compare({}, both=both)
    assert (found.verdict, found.passes) == ("not comparable", False)


def test_a_step_with_no_gradient_excuses_no_other(compare):
    found = compare(scaled(0.025, GRADIENTS[1]), both=scaled(-1, GRADIENTS[0]))
    assert found.first_tensor == "the gradient of head in step 2"
