import json
import random
import shlex
import shutil
import signal
import sys

import numpy as np
import pytest
import torch
import yaml
from lib.training_jobs import Job, differences

from flowtrain import FlowPairs
from flowtrain.cli.configuration import compose_config
from flowtrain.cli.evaluate import EvaluateConfig
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_datasets
from flowtrain.hooks.console import ConsoleHook
from flowtrain.training.builders import build_data
from tests.helpers import FIXTURES, TINY, read_records, run_config, write_dataset

SHORT = ["model=pwcnet_small", "loss=epe", *(key for key in TINY if not key.startswith(("config", "data.")))]
HELD_OUT = {"start": 20, "stop": 22}


@pytest.fixture(autouse=True)
def own_module(tmp_path, monkeypatch):
    shutil.copy(FIXTURES / "own_pairs.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("own_pairs", None)


def part(name="Shifts", /, **arguments):
    return {"_target_": name if "." in name else f"own_pairs.{name}", **arguments}


@pytest.fixture
def data(tmp_path):
    """Writes a data section to a file, and returns the key that chooses it."""

    def write(*name, **arguments):
        (tmp_path / "pairs.yaml").write_text(yaml.safe_dump(part(*name, **arguments)))
        return "data=pairs.yaml"

    return write


def built(section, *keys, positions=range(2)):
    config = run_config(*keys)
    config.data = section
    reader, _, validator = build_data(config, positions, None)
    return reader, validator


def test_pairs_with_no_labels_train_with_the_user_s_loss_alone(cli, data, tmp_path):
    (tmp_path / "loss.yaml").write_text("_target_: own_pairs.photometric")
    keys = [key for key in SHORT if key != "loss=epe"]
    command = "train", *keys, "loss=loss.yaml", "train.steps=2", "run_dir=run"
    for name, keys in (
        ("photometric error on training pairs", {}),
        ("validation photometric", {"validation": HELD_OUT}),
    ):
        assert name in cli(*command, data("Unlabelled", **keys), f"run_dir={name}")[1]
    code, output, error = cli(*command, data("Unlabelled", validation=part(**HELD_OUT)))
    assert code == 0, error
    [record] = read_records("run")
    assert record["train"]["gradient_norm"] > 0 and record["validated_on"] == "held-out pairs"
    assert f"loss {record['train']['loss']:.3f}, validation EPE" in output
    assert cli(*command, data("Unlabelled"), "validation.every=0", "run_dir=unscored")[0] == 0


def test_a_random_data_set_resumes_exactly_with_other_workers(cli, data, tmp_path, monkeypatch):
    keys = [*SHORT, data("Noisy", validation=HELD_OUT), "augment=full"]
    code, output, _ = cli("train", *keys, "run_dir=whole")
    assert code == 0 and (tmp_path / "whole/checkpoints/best.pt").exists()
    with monkeypatch.context() as patch:
        patch.setattr(
            ConsoleHook, "after_step", lambda _, step: step == 4 and signal.raise_signal(signal.SIGTERM)
        )
        assert cli("train", *keys, "run_dir=parts")[0] == 128 + signal.SIGTERM
    assert cli("train", *keys, "run_dir=parts", "resume=auto", "train.workers=2")[0] == 0
    assert differences(tmp_path / "parts", tmp_path / "whole") == []

    # The command that the run suggests scores the same pairs as its validation did.
    suggested = shlex.split(output.partition("To score it: flowtrain ")[2])
    code, _, error = cli(*suggested, "output=scores.json")
    assert code == 0, error
    scores, record = json.loads((tmp_path / "scores.json").read_text()), read_records("whole")[-1]
    assert record["validated_on"] == "held-out pairs" and scores["pairs"] == 2
    assert scores["metrics"]["epe"] == pytest.approx(record["validation"]["epe"], rel=1e-5)


def test_random_numbers_follow_the_seed_the_step_and_the_position_alone():
    reader, _ = built(part("Noisy", stop=1))
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    frames = reader.batch(3).first
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert torch.equal(built(part("Noisy", stop=1), positions=range(1, 2))[0].batch(3).first[0], frames[1])
    others = frames[1], reader.batch(4).first[0], built(part("Noisy", stop=1), "seed=1")[0].batch(3).first[0]
    for channel in range(3):  # Each has its gain from another generator.
        assert not any(torch.equal(frames[0, ..., channel], other[..., channel]) for other in others)


def test_a_random_split_in_the_constructor_is_the_same_each_time():
    splits = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        splits.append(open_datasets(part("random_half"), "train")[0].pairs.instance.items.indices)
    assert splits[0] == splits[1]


def test_a_generator_that_cannot_be_seeded_is_pointed_out(caplog):
    built(part("OwnGenerator"))
    assert "cannot be repeated or resumed exactly" in caplog.text


def test_a_worker_opens_its_own_files(cli, data):
    assert (
        cli("train", *SHORT, data("Packed"), "train.steps=2", "train.workers=2", "validation.every=0")[0] == 0
    )


def test_the_range_of_float_frames_is_the_data_set_s_and_not_each_item_s():
    pairs = open_datasets(part("Dark"), "train")[0].pairs
    assert [pairs[index].first.max() for index in (0, 1)] == [200, 1]


def test_a_validation_pair_is_never_trained_on():
    reader, _ = built(part(stop=40, validation={"start": 38, "stop": 44}))
    assert {name for step in range(20) for name in reader.names(step)} == {f"item {n}" for n in range(38)}


def test_a_built_in_validation_set_is_kept_out_of_training_too(tmp_path):
    write_dataset(tmp_path / "chairs", "chairs")  # Its third pair is the official split's validation pair.
    section = part("flowtrain.FlowPairs", name="chairs", root="chairs", split="all", check_flow=False)
    reader, _ = built(section, "validation.data=chairs", "validation.root=chairs")
    assert {name for step in range(6) for name in reader.names(step)} == {"item 0", "item 1"}


def test_another_rendering_of_a_validation_pair_is_recognised_by_its_flow(samples):
    section = part("flowtrain.FlowPairs", name="sintel_final", root=str(samples / "Sintel"), check_flow=False)
    reader, _ = built(section | {"validation": {"name": "sintel_clean"}})
    assert set(reader.names(0) + reader.names(1)) == {"item 1"}  # the only scene with no clean pass here


@pytest.mark.parametrize("validation", [None, {}, {"stop": 9}, {"root": "a copy"}])
def test_scores_on_training_pairs_say_so(cli, data, tmp_path, validation):
    code, output, error = cli("train", *SHORT, data(validation=validation), "train.steps=1", "run_dir=run")
    assert code == 0 and "no pairs are held out" in output + error
    assert read_records("run")[0]["validated_on"] == "training pairs"
    assert not (tmp_path / "run/checkpoints/best.pt").exists()


def test_random_items_cannot_be_checked_for_overlap_and_the_run_says_so(caplog):
    built(part("Noisy", validation=part(**HELD_OUT)))
    assert "cannot recognise a validation pair" in caplog.text


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        (part("Absent"), "own_pairs.Absent"),
        (part(sto=1), "unexpected keyword argument 'sto'"),
        (part(stop=0), "data: own_pairs.Shifts: holds no items"),
        (part("Stream"), "not an IterableDataset"),
        (part("Unlabelled"), "data, item 0: own_pairs.Unlabelled: its flow is None"),
        (part(stop=1, broken=0), 'return {}["labels"]'),
        (part(validation=HELD_OUT | {"broken": 21}), "data.validation, item 1: own_pairs.Shifts: KeyError"),
        (part(sign=-1), "the sign of u seems reversed"),
    ],
)
def test_a_mistake_is_named_before_a_run_directory_is_made(cli, tmp_path, section, cause):
    (tmp_path / "pairs.yaml").write_text(yaml.safe_dump(section))
    code, _, error = cli("train", *SHORT, "data=pairs.yaml", "run_dir=run")
    assert code == 2 and cause in error and "flowtrain/data" not in error
    assert not (tmp_path / "run").exists()


def test_the_check_of_the_flow_can_be_turned_off(cli, data):
    assert cli("evaluate", "baseline=dis", data(sign=-1))[0] == 2
    assert cli("evaluate", "baseline=dis", data(sign=-1), "+data.check_flow=false")[0] == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bug_in_a_later_item_stops_the_run_with_the_user_s_traceback(cli, data, workers):
    late = int(built(part(stop=40))[0].names(2)[1].split()[1])
    keys = data(stop=40, broken=late), f"train.workers={workers}", "validation.every=0"
    code, _, error = cli("train", *SHORT, *keys, "run_dir=run")
    assert code == 2 and f"data, item {late}: own_pairs.Shifts: KeyError: 'labels'" in error
    assert 'own_pairs.py", line' in error and "Step 2 is saved" in error and "skipped" not in error


def test_a_resume_notices_that_the_items_have_changed(cli, data, tmp_path):
    keys = [*SHORT, data(), "validation.every=0", "run_dir=run", "resume=auto"]
    assert cli("train", *keys, "train.steps=1")[0] == 0
    module = tmp_path / "own_pairs.py"
    module.write_text(module.read_text().replace("default_rng(scene)", "default_rng(scene + 100)"))
    del sys.modules["own_pairs"]
    code, _, error = cli("train", *keys)
    assert code == 2 and "with other contents: item 0" in error


def test_a_validation_set_with_no_valid_flow_is_named(cli, data):
    code, _, error = cli("train", *SHORT, data(validation=part("Void", **HELD_OUT)), "train.steps=1")
    assert code == 2 and "own_pairs.Void: no validation pair has any valid flow" in error


def test_the_suggested_command_keeps_nested_and_odd_arguments(cli, data):
    members = [part(stop=2, root="my dätä, 'v=2'"), part(start=2, stop=3, root="001")]
    _, output, _ = cli(
        "train", *SHORT, data("torch.utils.data.ConcatDataset", datasets=members), "train.steps=1"
    )
    suggested = shlex.split(output.partition("To score it: flowtrain ")[2])
    assert compose_config("evaluate", EvaluateConfig, suggested[1:]).data["datasets"] == members


def test_check_data_lists_each_item_at_fault(cli, data):
    code, output, _ = cli("check-data", data(broken=0, validation=HELD_OUT | {"broken": 21}))
    assert code == 2 and "damaged: data, item 0: own_pairs.Shifts: KeyError" in output
    assert "damaged: data.validation, item 1" in output and "checked 8 items: 0 missing, 1 damaged" in output
    assert cli("check-data", data())[0] == 0


def test_a_built_in_data_set_is_the_same_through_its_class(tmp_path):
    root = write_dataset(tmp_path / "kitti", "kitti2015")
    ours = open_datasets(DataConfig("kitti2015", str(root), "all"), "train")[0].pairs
    again = open_datasets(
        part("flowtrain.FlowPairs", name="kitti2015", root=str(root), split="all"), "train"
    )[0].pairs
    assert len(again) == len(list(FlowPairs("kitti2015", root, "all"))) == 3
    for index in range(3):
        for field in ("first", "second", "flow", "valid"):
            assert np.array_equal(getattr(ours[index], field), getattr(again[index], field))


@pytest.mark.slow
def test_two_ranks_train_on_the_batches_of_one(cli, data):
    keys = [*SHORT, data("Noisy", validation=HELD_OUT), "logger=csv"]
    assert cli("train", *keys, "run_dir=one")[0] == 0
    with Job([*keys, "run_dir=two"], torchrun=["--standalone", "--nproc-per-node=2"]) as job:
        job.finish()
    for one, two in zip(read_records("one"), read_records("two"), strict=True):
        assert two["train"]["zero_flow_epe"] == pytest.approx(one["train"]["zero_flow_epe"], rel=1e-5)
        assert two["train"]["loss"] == pytest.approx(one["train"]["loss"], rel=1e-3)
