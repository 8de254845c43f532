from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.pipeline.augment_params import AugmentConfig, draw_params
from flowtrain.data.pipeline.augmentation import Augmentation
from flowtrain.data.pipeline.loader import BatchReader
from flowtrain.data.sample import Sample
from tests.helpers import SAMPLE_FOLDERS, warp_error

CPU = torch.device("cpu")
GEOMETRY = AugmentConfig(
    crop=[48, 64],
    zoom=[0.7, 1.6],
    stretch=0.3,
    rotation_degrees=25,
    horizontal_flip=0.5,
    vertical_flip=0.5,
    relative_shift=0.03,
    relative_zoom=0.05,
    relative_rotation_degrees=3,
)


def augment(pairs, config, batch_size, seed=0):
    return Augmentation(config, CPU)(BatchReader(pairs, config, batch_size, seed).batch(0))


def coordinate_pair(height, width, valid_fraction=1.0):
    """Red and green hold each scene point's position in the second frame; blue is 255 inside the frame."""
    position = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))
    flow = np.full((height, width, 2), (5, 3), np.float32)
    first, second = (
        np.dstack([p, np.full((height, width), 255)]).astype(np.uint8) for p in (position + flow, position)
    )
    valid = np.random.default_rng(0).random((height, width)) < valid_fraction
    return Sample("ramp", first, second, flow * valid[..., None], valid)


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), valid_fraction=st.sampled_from([0.2, 1.0]))
def test_augmented_flow_lands_on_the_same_scene_point_dense_or_sparse(seed, valid_fraction):
    # One frame is smaller than the crop, and both are padded or pad the other.
    pairs = [coordinate_pair(90, 120, valid_fraction), coordinate_pair(40, 130, valid_fraction)]
    batch = augment(pairs, GEOMETRY, 2, seed)
    assert min(batch.first[:, 2].min(), batch.second[:, 2].min()) > 0.999  # nothing from outside
    assert not (batch.flow * (1 - batch.valid)).any()
    for first, second, flow, valid in zip(*(t.permute(0, 2, 3, 1).numpy() for t in batch), strict=True):
        assert 0.4 * valid_fraction < valid.mean() <= 1.5 * valid_fraction
        assert warp_error(255 * first, 255 * second, flow, valid[..., 0] > 0) < 0.02


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("kitti2012", "middlebury") else pytest.param(name, marks=pytest.mark.slow)
        for name in SAMPLE_FOLDERS
    ],
)
def test_augmented_flow_still_warps_real_frames_onto_each_other(samples, name):
    pairs = open_dataset(DataConfig(name, str(samples / SAMPLE_FOLDERS[name]), "all"), "train").pairs
    batch = augment(pairs, replace(GEOMETRY, crop=[256, 320]), 8)
    arrays = list(zip(*(t.permute(0, 2, 3, 1).numpy() for t in batch), strict=True))

    def error(offset):
        return np.mean([warp_error(a, b, flow + offset, valid[..., 0] > 0) for a, b, flow, valid in arrays])

    right = error((0, 0))
    assert right < 6 / 255
    assert all(right < error(offset) for offset in [(1, 0), (-1, 0), (0, 1), (0, -1)])
    assert right < 0.6 * error((4, 4))


@pytest.mark.parametrize("size", [(48, 64), (60, 81)])
def test_a_plain_crop_copies_pixels(size):
    pair = coordinate_pair(*size)
    batch = augment([pair], AugmentConfig(crop=[48, 64]), 1)
    left, top = (batch.second[0, :2, 0, 0] * 255).round().int().tolist()
    expected = pair.first[top : top + 48, left : left + 64] / 255
    np.testing.assert_allclose(batch.first[0].permute(1, 2, 0), expected, atol=1e-5)
    np.testing.assert_allclose(batch.flow[0].permute(1, 2, 0), pair.flow[:48, :64], atol=1e-4)


@pytest.mark.parametrize("key", ["brightness", "contrast", "saturation", "gamma", "hue_degrees", "noise"])
def test_each_colour_change_alters_the_frames_and_leaves_the_flow(key):
    pair = coordinate_pair(48, 64)
    pairs, config = [replace(pair, second=pair.first)], AugmentConfig(crop=[48, 64])
    plain, changed = augment(pairs, config, 4), augment(pairs, replace(config, **{key: 0.9}), 4)
    assert (changed.first - plain.first).abs().max() > 1e-3
    assert 0 <= changed.first.min() <= changed.first.max() <= 1
    assert torch.equal(changed.flow, plain.flow)
    assert torch.equal(changed.first, changed.second) == (key != "noise")


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_noise_goes_to_its_share_of_the_pairs_and_spans_its_whole_range(share):
    config = AugmentConfig(crop=[8, 8], noise=0.1, noise_share=share)
    noise = np.array([draw_params(config, (8, 8), np.random.default_rng(n)).noise for n in range(200)])
    assert (noise > 0).mean() == pytest.approx(share, abs=0.07)
    assert noise.max() == pytest.approx(0.1 * bool(share), abs=0.005)
