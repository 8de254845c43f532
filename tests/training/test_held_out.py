"""A held-out pair is never trained on, and best.pt is chosen only on a whole, unchanged, held-out set."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from flowtrain import Hook
from tests.helpers import TINY, pair_paths, read_records, write_dataset

SHORT = [*TINY, "train.steps=2", "train.steps_per_epoch=1", "run_dir=run"]
OWN = [*SHORT, "data=folder", "data.root=d"]


def trained_on(run="run"):
    return list(json.loads(Path(run, "pairs.json").read_text())["pairs"])


def best(key):
    return torch.load("run/checkpoints/best.pt", weights_only=True)[key]


@pytest.fixture
def splits(tmp_path):
    write_dataset(tmp_path / "d/train", "folder", (1, 2, 3))
    write_dataset(tmp_path / "d/val", "folder", (4, 30))
    return tmp_path / "d"


@pytest.mark.parametrize("place", ["d/b", "link", "copy"])
def test_validation_pairs_within_the_training_data_are_left_out(cli, tmp_path, place):
    write_dataset(tmp_path / "d/a", "folder", (1, 2))
    shutil.copytree(write_dataset(tmp_path / "d/b", "folder", (3,)), "copy")
    Path("link").symlink_to("d/b")
    output = cli("train", *OWN, "validation.data=folder", f"validation.root={place}")[1]
    assert "1 left out because they are validation pairs, such as b/s3/f9" in output
    assert (trained_on(), read_records("run")[0]["validated_on"]) == (
        ["a/s1/f9", "a/s2/f9"],
        "held-out pairs",
    )


@pytest.mark.parametrize(
    "keys",
    [["data=sintel_clean"], ["data=sintel_clean", "validation.data=sintel_final", "validation.root=d"]],
)
def test_a_score_on_training_pairs_says_so_and_chooses_no_best(cli, tmp_path, keys):
    for name in ("sintel_clean", "sintel_final"):
        write_dataset(tmp_path / "d", name)
    output = cli("train", *SHORT, "data.root=d", *keys)[1]
    assert "EPE on training pairs" in output and "validation EPE" not in output
    assert read_records("run")[0]["validated_on"] == "training pairs"
    curves = next(Path("run").glob("events.*")).read_bytes()
    assert b"on_training_pairs/epe" in curves and b"validation/epe" not in curves
    assert "on training pairs" in cli("compare", "run", "run")[1]
    assert not Path("run/checkpoints/best.pt").exists()


class LoseTheHardPairForAnEpoch(Hook):
    def after_epoch(self, record):
        paths = Path("d/val", pair_paths("folder", 30)[2]), Path("aside")
        if record.epoch < 3:
            paths[record.epoch - 1].rename(paths[record.epoch % 2])


def test_an_epoch_that_lacks_a_pair_does_not_compete(cli, splits):
    assert cli("train", *OWN, "train.steps=3", f"hooks={__file__}:LoseTheHardPairForAnEpoch")[0] == 0
    labels = [record["validated_on"] for record in read_records("run")]
    assert labels == ["held-out pairs", "part of the held-out pairs", "held-out pairs"]
    assert best("validation_epe") > 10


def test_a_set_that_changed_before_a_resume_does_not_compete(cli, splits):
    cli("train", *OWN)
    shutil.rmtree(splits / "val/flow/s30")
    assert "does not compete" in cli("train", "resume=run", "train.steps=3")[1]
    assert read_records("run")[-1]["validation"]["epe"] < 5 and best("validation_epe") > 10


def test_a_resume_knows_its_pairs_at_any_path_and_refuses_others(cli, splits):
    cli("train", *OWN)
    shutil.copytree(splits, "moved")
    shutil.copytree(splits, "other")
    for lost, other in zip(pair_paths("folder", 2), pair_paths("folder", 3), strict=True):
        shutil.copy(Path("other/train", other), Path("other/train", lost))
    code, _, error = cli("train", "resume=run", "train.steps=3", "data.root=other")
    assert code == 2 and "with other contents: s2/f9" in error and "checkpoint=run" in error
    Path("moved/train", pair_paths("folder", 1)[0]).write_text("damaged")
    assert cli("train", "resume=run", "train.steps=5", "data.root=moved")[0] == 0
    assert cli("train", "resume=run", "train.steps=6", "data.root=d")[0] == 0  # and repaired


def test_a_run_with_no_list_of_pairs_is_told_which_it_would_lose(cli, splits):
    cli("train", *OWN)
    Path("run/pairs.json").unlink()
    assert cli("train", "resume=run", "train.steps=3")[0] == 0
    Path("run/pairs.json").unlink()
    write_dataset(splits / "train/test", "folder", (3,))
    (splits / "train" / pair_paths("folder", 3)[2]).unlink()
    error = cli("train", "resume=run", "train.steps=4")[2]
    assert "1 held out, such as train/test/s3/f9" in error and "checkpoint=run" in error


def test_the_ground_truth_is_not_scored_against_itself(cli, splits):
    code, _, error = cli("evaluate", "predictions=d/val", "data=folder", "data.root=d/val")
    assert code == 2 and "the ground truth itself" in error
