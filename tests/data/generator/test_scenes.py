from functools import partial

import numpy as np
import pytest

from flowtrain.data.config import DataConfig, GeneratorConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.generator.canvas import Canvas
from flowtrain.data.generator.far import FarPairs
from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.generator.varied import VariedPairs
from tests.helpers import warp_error

PAIRS = GeneratedPairs((96, 128), max_motion=32, pairs=40)


@pytest.mark.parametrize("kind", [GeneratedPairs, VariedPairs, partial(VariedPairs, flat_share=1), FarPairs])
def test_the_ground_truth_is_exact_to_a_fraction_of_a_pixel(kind, monkeypatch):
    monkeypatch.setattr("flowtrain.data.generator.varied.add_atmosphere", lambda *_: None)
    for effect in ("add_atmosphere", "add_flicker", "add_sensor_noise", "add_shadow"):
        monkeypatch.setattr(f"flowtrain.data.generator.far.{effect}", lambda *_: None)
    add_object = Canvas.add_object  # Its last argument puts a fast object into other light.
    monkeypatch.setattr(Canvas, "add_object", lambda *arguments: add_object(*arguments[:7]))
    pairs = list(kind((96, 128), max_motion=32, pairs=15))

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
    varied = VariedPairs(size, max_motion, 30, flat_share=0.5)
    for pair in (*GeneratedPairs(size, max_motion, 10), *varied, *FarPairs(size, max_motion, 30)):
        assert pair.second.shape == (*size, 3)
        assert np.isfinite(pair.flow).all()


def test_varied_scenes_have_still_cameras_and_zoom_and_depend_on_their_index_alone():
    pairs = VariedPairs((48, 64), max_motion=24, pairs=90)
    flows = np.stack([pair.flow for pair in pairs])
    np.testing.assert_array_equal(pairs[0].flow, flows[0])
    assert not np.array_equal(VariedPairs((48, 64), 24, 90, held_out=True)[0].flow, flows[0])
    assert ((flows == 0).mean((1, 2, 3)) > 0.3).sum() >= 2
    zoom = np.median(np.diff(flows[..., 0], axis=2), (1, 2)) + np.median(
        np.diff(flows[..., 1], axis=1), (1, 2)
    )
    assert (zoom > 0.1).sum() >= 3


def test_flat_share_brings_areas_of_one_colour_and_leaves_the_other_scenes_as_they_were():
    configs = [
        DataConfig(generator=GeneratorConfig([48, 64], 24, 60, scenes="varied", flat_share=share))
        for share in (0, 0.5)
    ]
    usual, some = (list(open_dataset(config, "train").pairs) for config in configs)
    assert open_dataset(configs[0], "val").pairs == open_dataset(configs[1], "val").pairs

    def mostly_flat(pairs):
        return sum((pair.first[1:] == pair.first[:-1]).all(2).mean() > 0.6 for pair in pairs)

    assert mostly_flat(some) > mostly_flat(usual) + 4
    same = [np.array_equal(a.first, b.first) for a, b in zip(usual, some, strict=True)]
    assert 30 < sum(same) < 50


def test_far_scenes_have_leaps_and_still_blank_areas_and_depend_on_their_index_alone():
    config = DataConfig(generator=GeneratorConfig([48, 64], 16, 120, scenes="far"))
    pairs = open_dataset(config, "train").pairs
    samples = list(pairs)
    np.testing.assert_array_equal(pairs[0].second, samples[0].second)
    lengths = [np.linalg.norm(pair.flow, axis=2) for pair in samples]
    assert sum(np.median(one) < 4 and (one > 16).mean() > 0.01 for one in lengths) >= 5
    is_blank_and_still = [
        (np.ptp(pair.first[0], axis=0) == 0).all() and not pair.flow[0].any() for pair in samples
    ]
    assert sum(is_blank_and_still) >= 5
