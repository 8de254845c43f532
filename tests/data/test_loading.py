from dataclasses import replace
from types import SimpleNamespace

import torch

from flowtrain.data import loading
from flowtrain.data.augment_params import AugmentConfig
from flowtrain.data.loading import BatchSource, load_batches
from flowtrain.data.synthetic import GeneratedPairs
from tests.helpers import run_config

CPU = torch.device("cpu")


def test_batches_depend_on_the_seed_and_step_not_on_workers():
    source = BatchSource(GeneratedPairs((56, 56), 8, 50), run_config("augment=full").augment, 2, seed=1)
    alone = list(load_batches(source, range(4), 0, CPU))
    torch.testing.assert_close(list(load_batches(source, range(2, 4), 2, CPU)), alone[2:], rtol=0, atol=0)
    assert not torch.equal(replace(source, seed=2).batch(0).first, alone[0].first)


def test_every_pass_sees_each_pair_once_in_a_new_order():
    pair = GeneratedPairs((8, 8), 1, 1)[0]
    pairs = [replace(pair, flow=pair.flow * 0 + number) for number in range(7)]
    source = BatchSource(pairs, AugmentConfig(crop=[8, 8]), 2, seed=0)
    seen = [number for step in range(7) for number in source.batch(step).flow[:, 0, 0, 0].tolist()]
    assert sorted(seen[:7]) == sorted(seen[7:]) == list(range(7))
    assert seen[:7] != seen[7:]


def test_workers_are_limited_to_what_shared_memory_holds(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(loading, "usable_cores", lambda: 16)
    monkeypatch.setattr(loading, "_SHARED_MEMORY", tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=64))
    assert [loading.choose_workers(torch.device("cuda"), size) for size in (1, 10, 24)] == [8, 2, 0]
    assert "--shm-size" in caplog.text
