import json
import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest
import torch
from lib.training_jobs import checkpoint_of, differences
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter

from flowtrain.errors import WriteError
from flowtrain.hooks.tensorboard import TensorBoardHook
from flowtrain.training.checkpointing import resuming
from tests.helpers import FIXTURES, NINE_STEPS, TINY, pair_paths, read_records, write_dataset

RUN = Path("a")
START = [*NINE_STEPS, "run_dir=a"]


def files_of(run):
    return {path: path.read_bytes() for path in run.rglob("*.*") if path.name != ".lock"}


@pytest.mark.parametrize(
    ("step", "number", "workers"), [(1, signal.SIGINT, 0), (3, signal.SIGUSR1, 0), (5, signal.SIGTERM, 2)]
)
def test_a_stopped_run_ends_as_if_it_had_not_been(cli, stop_at, whole_run, step, number, workers):
    error = stop_at(step, *START, number=number)
    assert f"stopped by {number.name}\nStep {step} is saved" in error
    command = error.rpartition("To go on: flowtrain ")[2].split()
    code, output, _ = cli(*command, f"train.workers={workers}")
    assert (code, f"resuming from step {step}" in output) == (0, True)
    assert differences(RUN, whole_run) == []
    records = read_records(RUN)
    assert [record["epoch"] for record in records if record["interrupted"]] == [(step + 2) // 3]
    assert all(sum(one["phase_seconds"].values()) == pytest.approx(one["wall_seconds"]) for one in records)
    assert [start["step"] for start in json.loads((RUN / "run.json").read_text())["resumes"]] == [step]


def test_a_requeued_job_repeats_one_command(cli, stop_at, whole_run):
    for step in (2, 7):
        stop_at(step, *START, "resume=auto")
    assert cli("train", *START, "resume=auto")[0] == 0
    code, output, _ = cli("train", *START, "resume=auto")
    assert (code, "has done its 9 steps" in output) == (0, True)
    assert differences(RUN, whole_run) == []


def test_the_loss_scale_and_a_schedule_s_stage_are_restored(cli, stop_at):
    recipe = [*NINE_STEPS, "speed.precision=float16", "schedule=stages", "schedule.stage_steps=4"]
    recipe += ["schedule.milestones=[2]", "schedule.stage_factors=[1,0.5,0.25]"]
    assert cli("train", *recipe, "run_dir=b")[0] == 0
    stop_at(5, *recipe, "run_dir=a")
    cli("train", "resume=a")
    assert differences(RUN, Path("b")) == []


def test_a_kill_between_a_checkpoint_and_what_follows_it_leaves_no_hole(cli, whole_run, monkeypatch):
    def fail(*_):
        raise WriteError("gone")

    with monkeypatch.context() as patch:
        patch.setattr(TensorBoardHook, "after_epoch", fail)  # it comes before the epoch's record
        assert cli("train", *START)[0] == 2
    (RUN / "checkpoints" / "best.pt").unlink()
    assert "has done its 3 steps" in cli("train", "resume=a", "train.steps=3")[1]
    assert checkpoint_of(RUN, "best.pt")["step"] == 3
    assert cli("train", "resume=a")[0] == 0
    assert differences(RUN, whole_run) == []


@pytest.mark.parametrize("has_a_start_event", [True, False])
def test_tensorboard_shows_each_step_once_after_going_back(cli, whole_run, has_a_start_event):
    shutil.copytree(whole_run, RUN)
    shutil.copy(RUN / "checkpoints" / "step_6.pt", RUN / "checkpoints" / "last.pt")
    if not has_a_start_event:  # as in a run of format 1
        (path,) = RUN.glob("events.out.*")
        events = [
            event for event in LegacyEventFileLoader(str(path)).Load() if not event.HasField("session_log")
        ]
        with path.open("wb") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
    assert cli("train", "resume=a")[0] == 0
    shown = EventAccumulator(str(RUN), tensor_size_guidance={"scalars": 0}).Reload()
    assert [point.step for point in shown.Tensors("train/loss")] == [1, 2, 3, 4, 6, 8, 9]
    assert [point.step for point in shown.Tensors("validation/epe")] == [3, 6, 9]


def test_the_curves_stay_whole_if_the_last_host_s_clock_was_ahead(cli, stop_at, whole_run):
    stop_at(4, *START)
    (path,) = RUN.glob("events.out.*")
    stamp = path.name.split(".")[3]
    path.rename(RUN / path.name.replace(stamp, str(int(stamp) + 3600)))
    assert cli("train", "resume=a")[0] == 0
    assert differences(RUN, whole_run) == []


def test_curves_are_written_to_a_folder_whose_name_is_not_utf_8(tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    with closing(TensorBoardHook(folder, 0)) as hook:
        hook.on_starting_scores({"epe": 1.0}, "held-out pairs")
    shown = EventAccumulator(str(folder.rename(tmp_path / "plain"))).Reload()
    assert [point.step for point in shown.Tensors("validation/epe")] == [0]


def test_an_extended_run_equals_one_that_was_that_long_from_the_start(cli):
    steady = [*NINE_STEPS, "schedule=step"]
    cli("train", *steady, "run_dir=b")
    cli("train", *steady, "run_dir=a", "train.steps=6")
    assert cli("train", "resume=a", "train.steps=9")[0] == 0
    assert differences(RUN, Path("b")) == []


def test_checkpoints_are_taken_by_time_and_pruned(cli, after_step):
    seen = []
    after_step(3, lambda: seen.append(checkpoint_of(RUN)["step"]))
    cli("train", *START, "train.checkpoint_minutes=1e-9", "train.keep_checkpoints=1", "validation.every=0")
    assert seen == [2]
    assert sorted(path.name for path in (RUN / "checkpoints").iterdir()) == ["last.pt", "step_8.pt"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("train.batch_size=4", "train.batch_size=4 (the run has 2)"),
        ("seed=1", "seed=1 (the run has 0)"),
        ("model=pwcnet", "model.name=pwcnet (the run has pwcnet_small)"),
        ("augment=none", "augment.zoom="),
        ("train.steps=4", "at least the 9"),
        ("run_dir=b", "leave out run_dir=b"),
    ],
)
def test_a_change_that_breaks_the_continuation_is_refused_by_name(cli, whole_run, change, words):
    shutil.copytree(whole_run, RUN)
    before = files_of(RUN)
    code, _, error = cli("train", "resume=a", "train.steps=12", change)
    assert (code, words in error, files_of(RUN)) == (2, True, before), error


def test_data_may_move_but_not_lose_a_pair(cli, stop_at):
    root = write_dataset(Path("set"), "middlebury")
    stop_at(2, *TINY, "data=middlebury", "data.root=set", "run_dir=a")
    root = root.rename("moved")
    stop_at(4, "resume=a", "data.root=moved")
    for path in pair_paths("middlebury", 3):
        (root / path).unlink()
    assert "trained on 3 pairs and the data now has 2" in cli("train", "resume=a")[2]


def test_a_folder_with_no_run_is_refused(cli):
    assert "resume=a: holds no run" in cli("train", "resume=a")[2]
    assert "resume=auto needs run_dir" in cli("train", "resume=auto")[2]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b[:90_000] + b"\1" * 64 + b[90_064:]],
    ids=["cut", "changed"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(cli, stop_at, whole_run, damage):
    stop_at(7, *START)
    last = RUN / "checkpoints" / "last.pt"
    last.write_bytes(damage(last.read_bytes()))
    code, output, error = cli("train", "resume=a")
    assert (code, "resuming from step 6" in output) == (0, True)
    assert "last.pt: truncated or damaged, and is set aside as last.damaged" in error
    assert differences(RUN, whole_run) == []


def test_a_run_with_no_whole_checkpoint_is_not_started_again(cli, whole_run):
    shutil.copytree(whole_run, RUN)
    for path in RUN.rglob("*.pt"):
        path.write_bytes(b"")
    before = files_of(RUN)
    assert "holds no whole checkpoint" in cli("train", *START, "resume=auto")[2]
    assert files_of(RUN) == before


@pytest.mark.parametrize("name", ["checkpoints/last.pt", "epochs.jsonl", "run.json"])
def test_a_newer_format_is_refused(cli, whole_run, name):
    shutil.copytree(whole_run, RUN)
    path = RUN / name
    if path.suffix == ".pt":
        torch.save(checkpoint_of(RUN) | {"format_version": 2}, path)
    else:
        path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))
    before = files_of(RUN)
    code, _, error = cli("train", "resume=a", "train.steps=12")
    assert (code, str(path) in error, "upgrade" in error, files_of(RUN)) == (2, True, True, before), error


@pytest.mark.parametrize("name", ["run_format_1", "run_format_1_stopped"])
def test_a_stored_run_goes_on(cli, name):
    shutil.copytree(FIXTURES / name, RUN)
    stored, done = read_records(RUN), checkpoint_of(RUN)["step"]
    code, output, _ = cli("train", "resume=a", "train.steps=42", "device=cpu")
    assert (code, f"resuming from step {done}" in output) == (0, True)
    records = read_records(RUN)
    assert (records[: len(stored)], [record["step"] for record in records]) == (stored, [20, 40, 42])
    assert {float(state["step"]) for state in checkpoint_of(RUN)["optimizer"]["state"].values()} == {42}


def test_a_run_whose_last_checkpoint_was_deleted_keeps_its_records(cli, whole_run):
    shutil.copytree(whole_run, RUN)
    for name in ("last.pt", "best.pt", "step_9.pt"):
        (RUN / "checkpoints" / name).unlink(missing_ok=True)
    before = files_of(RUN)
    assert "copy step_6.pt to last.pt" in cli("train", *START, "resume=auto")[2]
    assert files_of(RUN) == before


def test_a_requeued_job_does_not_need_the_weights_that_it_began_with(cli, stop_at):
    shutil.copy(FIXTURES / "run_format_1/checkpoints/last.pt", "first.pt")
    command = [*TINY, "checkpoint=first.pt", "run_dir=a", "resume=auto"]
    stop_at(2, *command)
    Path("first.pt").unlink()
    assert (cli("train", *command)[0], checkpoint_of(RUN)["step"]) == (0, 6)


def test_a_restart_by_torchrun_finds_each_run_of_a_script_again(cli, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    script = [[*TINY, "train.steps=1", f"seed={seed}"] for seed in (0, 1, 0)]
    for is_restart in (False, True):
        monkeypatch.setattr(resuming, "_opened", set())  # as in a new process
        assert ["has done its" in cli("train", *call)[1] for call in script] == [is_restart] * 3
    assert len(list(Path("runs").iterdir())) == 3
