import numpy as np
import pytest

from flowtrain.data.synthetic import GeneratedPairs
from tests.helpers import warp_error

PAIRS = GeneratedPairs((96, 128), max_motion=32, pairs=40)


def test_the_ground_truth_is_exact_to_a_fraction_of_a_pixel():
    pairs = list(PAIRS)

    def error(offset):
        return np.mean(
            [warp_error(pair.first, pair.second, pair.flow + offset, pair.valid) for pair in pairs]
        )

    exact = error((0, 0))
    assert exact < 1
    assert all(exact < error(offset) for offset in [(0.1, 0), (-0.1, 0), (0, 0.1), (0, -0.1)])


def test_motion_runs_from_sub_pixel_to_large_and_has_boundaries():
    flows = np.stack([pair.flow for pair in PAIRS])
    lengths = np.linalg.norm(flows, axis=-1)
    assert (lengths < 1).mean() > 0.1
    assert (lengths > 16).mean() > 0.02
    assert np.mean(np.abs(np.diff(flows, axis=1)).max((1, 2, 3)) > 1) > 0.6


def test_a_pair_depends_on_its_index_alone_and_held_out_pairs_differ():
    before = PAIRS[3]
    assert not np.array_equal(PAIRS[4].first, before.first)
    np.testing.assert_array_equal(PAIRS[3].first, before.first)
    assert not np.array_equal(GeneratedPairs((96, 128), 32, 40, held_out=True)[3].flow, before.flow)


@pytest.mark.parametrize(("size", "max_motion"), [((8, 8), 200), ((9, 301), 0.1)])
def test_extreme_settings_work(size, max_motion):
    for pair in GeneratedPairs(size, max_motion, 10):
        assert pair.second.shape == (*size, 3)
        assert np.isfinite(pair.flow).all()
