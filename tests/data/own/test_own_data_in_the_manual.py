"""The examples of docs/own-dataset.md, read from that page."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, commands_of, read_records, write_examples

PAGE = "own-dataset.md"
_SAME_PAIRS = """
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_datasets

def contents(pairs):
    samples = [pairs[index] for index in range(len(pairs))]
    return sorted([a.tobytes() for a in (one.first, one.second, one.flow, one.valid)] for one in samples)

for name, folder, part in (
    ("sintel_final", "Sintel", {"_target_": "torchvision.datasets.Sintel", "pass_name": "final"}),
    ("kitti2015", "KittiFlow", {"_target_": "torchvision.datasets.KittiFlow"}),
):
    [ours] = open_datasets(DataConfig(name, f"datasets/{folder}", "all"), "val")
    [theirs] = open_datasets(part | {"root": "datasets"}, "val")
    print(name, len(ours.pairs), contents(ours.pairs) == contents(theirs.pairs))
"""


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write_examples(PAGE)


def test_the_class_trains_and_is_scored(cli):
    train, evaluate, *_ = commands_of(PAGE)
    assert cli(*train, "train.steps=1", "data.validation.scenes=2")[0] == 0
    assert read_records("runs/pans")[0]["validated_on"] == "held-out pairs"
    code, output, _ = cli(*evaluate, "data.validation.scenes=2")
    assert code == 0 and "data: pans.Pans (val), 2 pairs" in output


@pytest.mark.slow
def test_the_class_is_learned_from_an_installed_wheel(installed):
    code, _, error = installed()(*commands_of(PAGE)[0])
    assert code == 0, error
    scores = read_records("runs/pans")[-1]["validation"]
    assert scores["epe"] < scores["zero_flow_epe"] / 4


@pytest.mark.slow
def test_torchvision_reads_the_samples_as_flowtrain_does(installed, vision_python, samples, tmp_path):
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets" / "Sintel").symlink_to(samples / "Sintel")
    (tmp_path / "datasets" / "KittiFlow").symlink_to(samples / "KITTI2015")
    flowtrain, scores = installed(vision_python), []
    for command in commands_of(PAGE)[2:]:
        code, _, error = flowtrain(*command, "output=scores.json")
        assert code == 0, error
        scores.append(json.loads((tmp_path / "scores.json").read_text()))
    theirs, ours = scores
    assert (theirs["data"], theirs["pairs"]) == ("torchvision.datasets.Sintel", ours["pairs"])
    assert theirs["metrics"]["epe"] == pytest.approx(ours["metrics"]["epe"], rel=1e-12)

    keys = "data=sintel.yaml", "model=pwcnet_small", "train.steps=2", "train.workers=1", "validation.every=0"
    code, _, error = flowtrain("train", *keys)
    assert code == 0, error
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    compared = subprocess.check_output([vision_python, "-c", _SAME_PAIRS], env=environment, text=True)
    assert compared.splitlines() == ["sintel_final 3 True", "kitti2015 1 True"]
