import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from flowtrain import FlowtrainError
from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.pipeline import loader as loading
from flowtrain.data.pipeline.augment_params import AugmentConfig
from flowtrain.data.pipeline.loader import BatchReader
from tests.helpers import run_config


def load_batches(reader, steps, workers):
    return loading.load_batches(reader, steps, workers, torch.device("cpu"), lambda _: None, 1, lambda: None)


def test_batches_depend_on_the_seed_and_step_not_on_workers():
    reader = BatchReader(GeneratedPairs((56, 56), 8, 50), run_config("augment=full").augment, 2, seed=1)
    alone = list(load_batches(reader, range(4), 0))
    torch.testing.assert_close(list(load_batches(reader, range(2, 4), 2)), alone[2:], rtol=0, atol=0)
    assert not torch.equal(replace(reader, seed=2).batch(0).first, alone[0].first)


def test_workers_that_run_ahead_overwrite_no_batch_whatever_its_size():
    pairs = [GeneratedPairs((8 + 5 * n, 40 - 4 * n), 1, 1)[0] for n in range(7)]
    reader, received = BatchReader(pairs, AugmentConfig(crop=[8, 8]), 1, seed=0), []
    for batch in load_batches(reader, range(3, 20), 2):
        time.sleep(0.02)
        received.append(batch)
    torch.testing.assert_close(received, [reader.batch(step) for step in range(3, 20)], rtol=0, atol=0)


def test_full_shared_memory_is_explained(monkeypatch):
    reader = BatchReader(GeneratedPairs((8, 8), 1, 1), AugmentConfig(crop=[8, 8]), 1, seed=0)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: open("/dev/full", "r+b"))  # noqa: PTH123, SIM115
    with pytest.raises(FlowtrainError, match="ran out of shared memory"):
        next(load_batches(reader, range(1), 1))


def test_every_shuffle_has_each_pair_once_in_a_new_order():
    pair = GeneratedPairs((8, 8), 1, 1)[0]
    pairs = [replace(pair, flow=pair.flow * 0 + number) for number in range(7)]
    reader = BatchReader(pairs, AugmentConfig(crop=[8, 8]), 2, seed=0)
    seen = [number for step in range(7) for number in reader.batch(step).flow[:, 0, 0, 0].tolist()]
    assert sorted(seen[:7]) == sorted(seen[7:]) == list(range(7))
    assert seen[:7] != seen[7:]


def test_workers_are_limited_to_what_shared_memory_holds(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(loading, "usable_cores", lambda: 16)
    monkeypatch.setattr(loading, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=64))
    assert [loading.choose_workers(torch.device("cuda"), size) for size in (1, 10, 24)] == [8, 2, 0]
    assert "--shm-size" in caplog.text
