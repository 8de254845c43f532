import json
import os
import shlex

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowtrain.cli.main import main
from flowtrain.data.config import LAYOUTS
from flowtrain.profiling.phases import PHASES
from flowtrain.training.losses import MultiscaleLoss
from tests.helpers import FIXTURES, SAMPLE_FOLDERS, TINY, pair_paths, read_records, write_dataset


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main(["train", *TINY, "train.steps=8", f"run_dir={folder}"]) == 0
    return folder


def last_checkpoint(folder):
    return torch.load(f"{folder}/checkpoints/last.pt", weights_only=True)


def test_each_epoch_is_recorded_with_phases_that_add_up(run):
    records = read_records(run)
    assert [(r["epoch"], r["step"], r["pairs"]) for r in records] == [(1, 3, 6), (2, 6, 6), (3, 8, 4)]
    for record in records:
        phases = record["phase_seconds"]
        assert sum(phases.values()) == pytest.approx(record["wall_seconds"])
        idle = {name for name in PHASES if not phases[name]}
        assert idle - {"rank_wait"} == (set() if record["epoch"] == 1 else {"warmup", "compilation"})
        assert record["step_seconds"]["p50"] <= record["step_seconds"]["p99"] <= record["step_seconds"]["max"]
        assert record["peak_memory_bytes"] > 2**26


def test_the_run_says_what_ran(run):
    facts = json.loads((run / "run.json").read_text())
    assert (facts["backend"], facts["versions"]["torch"]) == ("cpu", torch.__version__)
    assert len(facts["kernel_hash"]) == 16
    assert (run / "uncommitted.patch").exists() == bool(facts["dirty"])
    assert yaml.safe_load((run / "config.yaml").read_text()) == last_checkpoint(run)["config"]


def test_no_field_of_format_1_is_lost(run):
    stored = FIXTURES / "run_format_1"
    assert read_records(stored)[0].keys() <= read_records(run)[0].keys()
    assert last_checkpoint(stored).keys() <= last_checkpoint(run).keys()


def test_tensorboard_gets_curves_and_pictures(run):
    events = EventAccumulator(str(run)).Reload()
    for tag in ("train/loss", "train/epe", "train/learning_rate", "validation/epe", "phase_seconds/forward"):
        expected = [1, 3, 6, 8] if tag.startswith("train/") else [3, 6, 8]
        assert [event.step for event in events.Scalars(tag)] == expected
    assert events.Images("flow/000000")[0].width == 3 * 64


def test_a_seed_gives_the_same_weights_with_any_number_of_workers(run, cli):
    _, output, bar = cli("train", *TINY, "train.steps=8", "run_dir=a", "train.workers=2")
    torch.testing.assert_close(last_checkpoint("a")["model"], last_checkpoint(run)["model"], rtol=0, atol=0)
    assert "correlation backend: cpu" in output
    assert "data wait" in output
    assert all(word in bar for word in ("loss", "pairs/s", "left"))


def test_the_suggested_command_scores_the_pairs_that_the_run_validated_on(cli):
    output = cli("train", *TINY, "data=varied", "train.steps=1", "run_dir=a")[1]
    command = shlex.split(output.rpartition("To score it: flowtrain ")[2])
    assert f"{read_records('a')[0]['validation']['epe']:.3f}" in cli(*command)[1]


def test_an_existing_run_is_never_overwritten(run, cli):
    before = {path: path.read_bytes() for path in run.rglob("*.*")}
    code, _, error = cli("train", *TINY, f"run_dir={run}")
    assert code == 2
    assert "already holds a run" in error
    assert {path: path.read_bytes() for path in run.rglob("*.*")} == before


def test_runs_with_no_name_get_folders_of_their_own(cli, tmp_path):
    for _ in range(3):
        cli("train", *TINY, "train.steps=1", "validation.every=0")
    assert len(list(tmp_path.glob("runs/*/checkpoints/last.pt"))) == 3


def test_a_short_run_of_the_default_recipe_learns_motion_that_holds_on_larger_frames(cli):
    sizes = ["augment.crop=[32,32]", "data.generator.val_size=[64,80]", "data.generator.val_pairs=8"]
    steps = ["train.steps=150", "train.steps_per_epoch=150", "train.batch_size=4"]
    _, _, error = cli("train", *TINY[1:], *sizes, *steps, "data.generator.max_motion=8", "run_dir=a")
    scores = read_records("a")[-1]["validation"]
    assert scores["epe"] < 0.6 * scores["zero_flow_epe"]
    assert "warning" not in error


def test_a_run_that_learns_nothing_is_warned(cli):
    _, _, error = cli("train", *TINY, "optimizer.lr=0", "train.plateau_steps=3", "train.steps=3")
    assert "not learning motion" in error


def test_divergence_stops_the_run_and_saves_no_bad_weights(cli, tmp_path):
    code, _, error = cli("train", *TINY, "optimizer.lr=1e6", "run_dir=a")
    assert code == 2
    assert "diverged" in error
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_trains(cli, tmp_path, name):
    root = write_dataset(tmp_path / "données, v=1", name)
    recipe = [*TINY, "train.steps=1", "augment=full", "loss=robust"]
    code, _, error = cli("train", *recipe, f"data={name}", f"data.root={root}")
    assert code == 0
    assert ("no pairs are held out" in error) == (name != "chairs")  # no other has a validation pair here


@pytest.mark.parametrize("workers", [0, 1])
def test_a_damaged_file_met_later_is_named_with_no_traceback(cli, tmp_path, workers):
    root = write_dataset(tmp_path / "set", "middlebury", numbers=range(1, 7))
    damaged = root / pair_paths("middlebury", 2)[2]
    os.truncate(damaged, 100)
    data = ["data=middlebury", f"data.root={root}", "train.batch_size=1", "train.steps_per_epoch=6"]
    strict = ["train.max_unreadable_pairs=0", f"train.workers={workers}"]
    code, output, error = cli("train", *TINY, *data, *strict, "run_dir=a")
    assert f"Step {last_checkpoint('a')['step']} is saved" in error
    assert (code, "run directory" in output) == (2, True)
    assert f"{damaged}: truncated" in error
    assert "Traceback" not in error


def test_a_damaged_validation_file_does_not_cost_the_epoch(cli, tmp_path):
    root = write_dataset(tmp_path / "set", "middlebury")
    os.truncate(root / pair_paths("middlebury", 3)[0], 100)
    data = ["validation.data=middlebury", f"validation.root={root}", "train.max_unreadable_pairs=0"]
    code, _, _ = cli("train", *TINY, *data, "run_dir=a")
    assert code == 2
    assert last_checkpoint("a")["step"] == 3


@pytest.mark.slow
def test_the_chairs_experiment_trains_on_real_pairs_at_full_size(cli, samples):
    data = f"data.root={samples / SAMPLE_FOLDERS['chairs']}"
    code, output, _ = cli(
        "train", "experiment=chairs", data, "train.steps=1", "train.batch_size=1", "run_dir=a"
    )
    assert code == 0
    assert "9,374,274 parameters" in output
    assert "chairs (val), 1 of 640 pairs" in output


def test_running_out_of_gpu_memory_says_what_to_lower_and_frees_the_name(cli, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        patch.setattr(MultiscaleLoss, "__call__", fail)
        assert "lower train.batch_size" in cli("train", *TINY, "run_dir=a")[2]
    assert cli("train", *TINY, "run_dir=a")[0] == 0
