"""`train checkpoint=...` does what its user meant, and says what it will do."""

import io
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch

from flowtrain.cli.configuration import compose_config
from flowtrain.cli.main import main
from flowtrain.training.config import RunConfig
from tests.helpers import CHECKPOINT, TINY, moving_frames, write_dataset, write_frame

FIRST = [
    *TINY,
    "data=folder",
    "data.root=d",
    "data.flow_scale=2",
    "loss=robust",
    "schedule=step",
    "train.steps=1",
]


def compose(*overrides):
    return compose_config("train", RunConfig, overrides)


@pytest.fixture(scope="module")
def folder_and_output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    write_dataset(folder / "d", "folder")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.chdir(folder)
        assert main(["train", *FIRST, "run_dir=first"]) == 0
    return folder, output.getvalue()


@pytest.fixture
def first(folder_and_output, monkeypatch):
    """Moves to the folder that holds the run named "first", and returns that run's output."""
    monkeypatch.chdir(folder_and_output[0])
    return folder_and_output[1]


def test_the_first_lines_give_the_recipe(first):
    assert (
        "1 steps of 2 pairs, crop 48x48, loss robust (exponent 0.4), optimizer adamw, learning rate 0.007"
        in first
    )
    assert "the run ends before the first milestone at step 400,000" in first


@pytest.mark.parametrize("data", [[], ["data=folder"], ["data=folder", "data.root=d"]])
def test_a_run_s_whole_recipe_goes_on(first, data):
    expected = replace(compose(*FIRST, "optimizer.lr=5e-5"), checkpoint="first", device="auto")
    assert compose("checkpoint=first", "optimizer.lr=5e-5", *data) == expected


def test_a_group_replaces_that_part_of_it(first):
    config = compose("checkpoint=first", "optimizer=adam")
    assert (config.optimizer, config.loss.name) == (compose("experiment=none").optimizer, "robust")


def test_a_checkpoint_brings_no_code_and_reads_no_variable(first, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    stored = torch.load("first/checkpoints/last.pt", weights_only=True)
    stored["config"]["hooks"], stored["config"]["data"]["root"] = ["evil.py:Evil"], "${oc.env:TOKEN}"
    torch.save(stored, "theirs.pt")
    config = compose("checkpoint=theirs.pt")
    assert not config.hooks and "secret" not in str(asdict(config))


@pytest.mark.parametrize("data", [["data=folder", "data.root=other"], ["data=kitti2015"]])
@pytest.mark.parametrize("weights", ["first", "flowtrain-base", "pwcnet-small"])
def test_other_data_takes_the_recipe_for_fine_tuning(first, weights, data):
    config = compose(f"checkpoint={weights}", *data)
    assert config == compose(f"checkpoint={weights}", "experiment=finetune", *data)
    assert config.optimizer.lr <= 1e-3 and config.data.flow_scale == [1, 1]


def test_best_is_never_worse_than_the_start(cli):
    keys = [key for key in TINY if not key.startswith("config=")]
    keys += ["train.steps=2", "optimizer=adamw", "optimizer.lr=0.01"]
    output = cli("train", *keys, "checkpoint=pwcnet-small", "run_dir=run")[1]
    best = torch.load("run/checkpoints/best.pt", weights_only=True)
    assert best["step"] == 0 and f"start, step 0: validation EPE {best['validation_epe']:.2f}" in output


@pytest.mark.parametrize("resume", [["resume=auto", "run_dir=run"], ["resume=run"]])
def test_a_run_that_took_the_quickstart_s_recipe_resumes_by_its_own_command(cli, tmp_path, resume):
    write_dataset(tmp_path / "d", "folder")
    command = ["train", f"checkpoint={CHECKPOINT}", "data=folder", "data.root=d", "augment.crop=[32,32]"]
    command += ["validation.every=0"]
    assert cli(*command, "experiment=quickstart", "train.steps=1", "run_dir=run")[0] == 0
    assert "resuming from step 1" in cli(*command, "train.steps=2", *resume)[1]


def test_a_run_named_like_the_shipped_weights_is_not_the_default(cli, tmp_path):
    cli("train", *TINY, "train.steps=1", "run_dir=flowtrain-base")
    frames = [write_frame(tmp_path / f"{n}.png", frame) for n, frame in enumerate(moving_frames(2))]
    assert "weights: flowtrain-base (shipped with flowtrain)" in cli("predict", *frames)[1]
    output = cli("predict", *frames, "checkpoint=flowtrain-base", "overwrite=true")[1]
    assert f"weights: {Path('flowtrain-base/checkpoints/last.pt')}" in output
