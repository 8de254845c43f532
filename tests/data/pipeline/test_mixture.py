from collections import Counter

import numpy as np
import pytest
import torch

from flowtrain import write_flow
from flowtrain.data.config import DataConfig, Roots
from flowtrain.data.datasets import open_dataset
from flowtrain.data.pipeline.augment_params import AugmentConfig
from flowtrain.data.pipeline.augmentation import Augmentation
from flowtrain.data.pipeline.loader import BatchReader
from flowtrain.data.pipeline.mixture import Mixture, training_pairs
from tests.helpers import pair_paths, write_dataset


def source(name, root, batch_size=4, **keys):
    config = DataConfig(name, str(root), **keys)
    datasets = [open_dataset(member.config, "train") for member in config.members()]
    return BatchReader(training_pairs(config, datasets), AugmentConfig(crop=[40, 56]), batch_size, seed=0)


def test_every_batch_has_the_weighted_mix_and_each_set_is_used_evenly(tmp_path):
    write_dataset(tmp_path / "a", "sintel_final", numbers=(1, 2, 3, 4))
    write_dataset(tmp_path / "b", "kitti2015", numbers=(11, 12, 13))
    write_dataset(tmp_path / "elsewhere" / "c", "hd1k", numbers=(21,))
    sets, roots = ["sintel_final", "kitti2015", "hd1k"], Roots(hd1k=f"{tmp_path}/elsewhere/c")
    mixed = source("mixture", tmp_path, sets=sets, weights=[2, 1, 1], roots=roots)
    batches = [mixed.batch(step).flow[:, 0, 0, 0].tolist() for step in range(6)]
    assert all(sorted(number // 10 for number in batch) == [0, 0, 1, 2] for batch in batches)
    seen = Counter(number for batch in batches for number in batch)
    assert seen == {1: 3, 2: 3, 3: 3, 4: 3, 11: 2, 12: 2, 13: 2, 21: 6}


def test_uneven_weights_are_met_and_no_turn_repeats():
    mixture = Mixture([[0], [0], [0]], [0.71, 0.135, 0.155])
    turns = [mixture.turn(place) for place in range(12000)]
    assert len(set(turns)) == len(turns)
    assert np.bincount([which for which, _ in turns]) / 12000 == pytest.approx([0.71, 0.135, 0.155], abs=1e-3)


def test_half_size_halves_sparse_flow_and_max_flow_masks(tmp_path):
    write_dataset(tmp_path, "hd1k", numbers=[1], size=(4, 6))
    flow, valid = np.full((4, 6, 2), (8.0, -2.0)), np.zeros((4, 6), bool)
    valid[0, 0] = valid[3, 5] = True
    flow[3, 5] = 80, 80
    write_flow(tmp_path / pair_paths("hd1k", 1)[2], flow, valid)
    pair = source("hd1k", tmp_path, half_size=["hd1k"], max_flow=100).pairs[0]
    assert pair.first.shape == (2, 3, 3)
    assert pair.valid.tolist() == [[True, False, False], [False] * 3]
    assert pair.flow.sum((0, 1)).tolist() == [4, -1]


def test_a_small_frame_beside_one_of_the_crops_size_is_zoomed_not_padded(tmp_path):
    write_dataset(tmp_path, "middlebury", numbers=[1])
    write_dataset(tmp_path, "middlebury", numbers=[2], size=(20, 28))
    mixed = source("middlebury", tmp_path, batch_size=2)
    batch = Augmentation(mixed.augment, torch.device("cpu"))(mixed.batch(0))
    assert batch.valid.all()
    assert sorted(batch.flow[:, 0].mean((1, 2)).tolist()) == pytest.approx([1, 2 * 39 / 19], abs=1e-3)
