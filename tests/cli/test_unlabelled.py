"""`train` on footage that has no ground truth."""

import json
import re
import shlex
import signal

import pytest
import torch
from lib.training_jobs import differences
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowtrain import load_model
from flowtrain.cli.configuration import compose_config
from flowtrain.hooks.console import ConsoleHook
from flowtrain.training.config import RunConfig
from tests.helpers import CHECKPOINT, ROOT, moving_frames, read_records, write_dataset, write_video

SHORT = [
    *("experiment=unlabelled", f"checkpoint={CHECKPOINT}", "data=frames", "data.root=clip.mp4", "device=cpu"),
    *("augment.crop=[32,48]", "loss.anchor=1", "train.steps=4", "train.steps_per_epoch=2"),
]


@pytest.fixture(autouse=True)
def clip(tmp_path):
    write_video(tmp_path / "clip.mp4", moving_frames(21))


def test_a_video_is_trained_on_and_reported_without_an_epe(cli, tmp_path):
    code, output, error = cli("train", *SHORT, "run_dir=run")
    assert code == 0, error
    assert "(train), 14 pairs" in output and "(val), 2 pairs" in output
    assert "start, step 0: validation photometric error 0." in output and "EPE" not in output + error
    record = read_records("run")[-1]
    assert record["validated_on"] == "held-out pairs"
    assert list(record["validation"]) == ["photometric", "zero_flow_photometric"]
    tags = EventAccumulator("run").Reload().Tags()
    assert "validation/photometric" in tags["scalars"] and len(tags["images"]) == 2
    assert not [tag for tag in tags["scalars"] if "epe" in tag]
    suggested = shlex.split(output.partition("To use it: flowtrain ")[2])
    assert suggested[-1].endswith("best.pt") and cli(*suggested, "stop=2")[0] == 0
    assert cli("compare", "run", "run", "--html", "report.html")[0] in (0, 4)
    assert "photometric error" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("keys", "score"),
    [
        ([], "photometric"),
        (["data.stop=4"], "photometric"),  # too few pairs to hold any out
        (["validation.data=folder", "validation.root=labelled"], "epe"),
    ],
)
def test_best_keeps_the_start_if_training_only_harms_it(cli, tmp_path, keys, score):
    write_dataset(tmp_path / "labelled", "folder", [1])
    harmful = "checkpoint=pwcnet-small", "optimizer.lr=0.1", "train.plateau_steps=4"
    code, output, error = cli("train", *SHORT, *keys, *harmful, "run_dir=run")
    assert code == 0 and "is no lower than at the start" in error and "No epoch beat" in output
    best, last = (torch.load(f"run/checkpoints/{name}.pt") for name in ("best", "last"))
    assert best["step"] == 0 and last[f"validation_{score}"] > last[f"best_validation_{score}"]
    torch.testing.assert_close(
        load_model("run/checkpoints/best.pt").state_dict(), load_model("pwcnet-small").state_dict()
    )


def test_a_stopped_run_resumes_exactly_with_workers_and_refuses_another_video(cli, tmp_path, monkeypatch):
    assert cli("train", *SHORT, "run_dir=whole")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr(ConsoleHook, "after_step", lambda _, n: n == 3 and signal.raise_signal(signal.SIGTERM))
        assert cli("train", *SHORT, "run_dir=parts")[0] == 128 + signal.SIGTERM
    write_video(tmp_path / "other.mp4", moving_frames(21, seed=1))
    assert "other pairs than the data has now" in cli("train", "resume=parts", "data.root=other.mp4")[2]
    code, _, error = cli("train", "resume=parts", "train.workers=2", "train.timeout_minutes=1")
    assert code == 0, error
    assert differences(tmp_path / "parts", tmp_path / "whole") == []


def test_a_network_s_block_for_the_recipe_s_loss_leaves_another_loss_alone(tmp_path):
    (tmp_path / "mine.yaml").write_text("_target_: mine.loss")
    keys = ["data=frames", "data.root=a.mp4"]
    assert compose_config("train", RunConfig, [*keys, f"loss={tmp_path}/mine.yaml"]).loss == {
        "_target_": "mine.loss"
    }
    assert compose_config("train", RunConfig, [*keys, "loss=epe"]).loss.name == "l2"


def test_a_loss_that_needs_labels_is_refused(cli):
    code, _, error = cli("train", "data=frames", "data.root=clip.mp4", "loss=epe")
    assert code == 2 and "so does train without loss=unlabelled" in error


def test_footage_chooses_the_recipe_and_the_default_weights():
    keys = ["data=frames", "data.root=a, b.mp4", "augment.crop=[64,96]", "loss.anchor=0"]
    config = compose_config("train", RunConfig, keys)
    assert (config.checkpoint, config.loss["_target_"]) == ("flowtrain-base", "flowtrain.UnlabelledLoss")
    assert (config.data["root"], config.data["crop"]) == ("a, b.mp4", [64, 96])
    for checkpoint, anchor in (("pwcnet-small", 0), ("flowtrain-base", 3), ("null", 0)):
        assert (
            compose_config("train", RunConfig, [*keys[:2], f"checkpoint={checkpoint}"]).loss["anchor"]
            == anchor
        )


@pytest.mark.parametrize("weights", ["flowtrain-base", "own"])
def test_other_networks_are_adapted(cli, own_networks, weights):
    start = [own_networks("Net"), "checkpoint=null"] if weights == "own" else [f"checkpoint={weights}"]
    code, _, error = cli("train", *SHORT, *start, "train.steps=1", "run_dir=run")
    assert code == 0, error
    assert read_records("run")[0]["train"]["gradient_norm"] > 0


def test_a_sweep_ranks_by_the_photometric_error(cli, tmp_path):
    code, output, _ = cli("train", "-m", *SHORT, "train.steps=1", "loss.smoothness=1,20", "run_dir=sweep")
    assert code == 0 and "with validation photometric error 0." in output
    job = json.loads((tmp_path / "sweep/jobs/job_0.json").read_text())
    assert (
        job["epe"] is None and job["photometric"] == read_records("sweep/0")[0]["validation"]["photometric"]
    )


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("data.root=null", "data=frames needs data.root=FOLDER_OR_VIDEO"),
        ("data.root=gone.mp4", "gone.mp4: no such file or folder"),
        ("loss.smoothness=-1", "loss.smoothness"),
    ],
)
def test_a_mistake_is_named_before_a_run_directory_is_made(cli, tmp_path, key, cause):
    code, _, error = cli("train", *SHORT, key, "run_dir=run")
    assert code == 2 and cause in error and not (tmp_path / "run").exists()


def test_the_manual_s_commands_give_a_flow_video(cli, tmp_path):
    page = (ROOT / "docs" / "unlabelled.md").read_text()
    train, *predictions = map(shlex.split, re.findall(r"(?m)^(?:\$ )?flowtrain (.*)", page))
    write_video(tmp_path / "other.mp4", moving_frames(3, seed=1))
    other = "+data.validation.root=other.mp4", "data.held_out=0"
    code, output, _ = cli(*train, *other, "augment.crop=[32,48]", "train.steps=1")
    assert code == 0 and "(train), 20 pairs" in output and "validation photometric error" in output
    assert [cli(*command, "stop=3")[0] for command in predictions] == [0, 0]
    assert (tmp_path / "adapted" / "clip_colour.mp4").exists()
