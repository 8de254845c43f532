"""flowtrain's own `train` as the script. No test depends on how long anything took."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from lib import planted_commits as plant

from flowtrain import write_flow
from flowtrain.compare.measuring.harness import Harness, open_harness
from flowtrain.compare.processes.launcher import Launcher
from flowtrain.compare.project.repository import WORKING_TREE, Repository
from flowtrain.compare.project.sides import Settings, SideError
from flowtrain.errors import FlowtrainError
from tests.compare.made_up import an_epoch, write_run
from tests.compare.scripts import FAKE_CLOCK
from tests.helpers import ROOT, TINY, write_dataset

pytestmark = pytest.mark.usefixtures("leftovers")
RELEASED = "1689f0b"
IDLE = ["configs/loss/planted.yaml", "flowtrain/models/planted.py", "kernels/correlation.cu"]


@pytest.fixture
def inspect(planted, tiny):
    def run(*edits, only_b=()):
        planted.edit(*edits)
        repository, settings = (
            Repository(planted.folder, is_flowtrain=True),
            Settings(tiny, arguments=([], list(only_b))),
        )
        sides = repository.resolve("HEAD"), WORKING_TREE
        with (
            Launcher(settings.timeout_seconds) as launcher,
            open_harness(launcher, repository, sides, settings) as one,
        ):
            return one.inspect(profile=False)

    return run


@pytest.mark.slow
def test_more_work_is_counted_exactly_by_phase_and_level(cli, planted, tiny, tmp_path):
    planted.commit("a clock", (plant.TRAIN, plant.END, FAKE_CLOCK), plant.in_phase("forward", "spend(0.2)"))
    planted.commit(
        "more",
        *(plant.comment(file=name) for name in IDLE),
        (plant.TRAIN, plant.END, "import flowtrain.models.planted\n"),  # importing a file is not running it
        plant.in_phase("augmentation", plant.products(3)),
        plant.in_phase("augmentation", "spend(0.02)"),
    )
    write_run(tmp_path / "run", [an_epoch(1, backward=29 * 3600 - 40)])
    options = [
        "--budget",
        "1s",
        "--steps",
        "2",
        "--json",
        "r.json",
        "--run",
        "run",
        "--b",
        "train.log_every=7",
    ]
    code, output, error = cli("compare", "HEAD~1", *tiny, "HEAD", "--repo", planted.folder, *options)
    assert code == 1, error

    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["verdict"], report["phase"]) == ("slower", "augmentation")
    assert report["change"]["mean"] == pytest.approx(0.1)
    assert report["numerics"]["verdict"] == "bit-identical"
    [product] = [one for one in report["operators"] if one["operator"] == "mm" and any(one["shapes"])]
    assert (product["phase"], product["calls"]) == ("augmentation", [0, 3])
    for name in ("correlation forward", "correlation backward"):
        [found] = [one for one in report["operators"] if one["operator"] == name]
        assert [(level["level"], level["calls"]) for level in found["levels"]] == [(2, [1, 1]), (3, [1, 1])]
    assert [(one["key"], one["b"]) for one in report["differences"]] == [("train.log_every", 7)]
    assert report["files_not_run"] == IDLE
    assert report["a"]["facts"]["steps_per_epoch"] == 3
    for text in ("29.0 h becomes 31.9 h", "kernels/correlation.cu changed but did not run"):
        assert text in " ".join(output.split())


def test_train_announces_each_batch_and_phase_to_the_watcher(cli, monkeypatch):
    heard = []
    monkeypatch.setattr(sys, "audit", lambda event, *values: heard.append((event, *values)))
    cli("train", *TINY, "train.steps=1")
    [batch] = [values[0] for event, *values in heard if event == "flowtrain.batch"]
    assert batch.first.shape == (2, 48, 48, 3)
    phases = [values[0] for event, *values in heard if event == "flowtrain.phase" and values != ["other"]]
    assert phases[-6:] == ["augmentation", "forward", "backward", "optimizer", "validation", "checkpoint"]


@pytest.mark.slow
def test_the_released_revision_is_driven(planted, inspect):
    old = subprocess.run(
        ["git", "archive", RELEASED, "flowtrain", "configs", "kernels"], cwd=ROOT, capture_output=True
    )
    if old.returncode:
        pytest.skip(f"this checkout's history lacks {RELEASED}")
    for name in ("flowtrain", "configs", "kernels"):
        shutil.rmtree(planted.folder / name)
    subprocess.run(["tar", "-x"], input=old.stdout, cwd=planted.folder, check=True)
    planted.commit("released")
    planted.git("restore", "--source", planted.base, "--staged", "--worktree", ".")
    found = inspect()
    assert found.numerics.passes and found.numerics.tensors > 50
    assert not found.announced_phases
    assert found.facts[0]["kernel_hash"] != found.facts[1]["kernel_hash"]


@pytest.mark.slow
def test_whole_epochs_of_the_working_tree_with_a_wrong_gradient(cli, planted, tiny, monkeypatch):
    planted.edit(*plant.WRONG_GRADIENT)
    monkeypatch.chdir(planted.folder)  # whose code must not reach side A
    code, output, _ = cli(
        "compare", "HEAD", *tiny, "train.workers=1", "--epochs", "--budget", "1s", "--json", "r.json"
    )
    report = json.loads((planted.folder / "r.json").read_text())
    assert code == 3
    assert "first tensor that differs is correlation backward at level 3" in " ".join(output.split())
    assert [one["key"] for one in report["differences"]] == ["kernel_hash"]
    assert {"validation", "checkpoint", "forward"} <= {one["phase"] for one in report["phases"]}
    assert {one["order"] for one in report["rounds"]} == {"AB", "BA"}
    assert not report["files_not_run"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("backend=reference", ("within rounding", None)),
        ("seed=1", ("different", "the initial value of encoder.0.0.0.weight")),
        ("model.features=16", ("not comparable", None)),
        ("loss.epsilon=0.1", ("different", "the loss in step 1")),
        ("optimizer.betas=[0.8,0.99]", ("different", "the optimizer's betas[0] in step 1")),
    ],
)
def test_numerics(inspect, override, expected):
    found = inspect(only_b=[override]).numerics
    assert (found.verdict, found.first_tensor) == expected


@pytest.mark.slow
def test_a_changed_batch_is_named_by_its_field(inspect, tmp_path):
    root = write_dataset(tmp_path / "other", "chairs")
    for path in root.rglob("*.flo"):
        write_flow(path, np.ones((40, 56, 2)))
    found = inspect(only_b=[f"data.root={root}"]).numerics
    assert (found.verdict, found.first_tensor) == ("different", "`flow` of batch 1")


def test_a_side_whose_train_fails_is_named_with_the_cause(cli, tmp_path):
    stub = plant.PlantedRepository(
        tmp_path / "stub", {"flowtrain/__init__.py": "", "flowtrain/__main__.py": ""}
    )
    stub.edit(("flowtrain/__main__.py", plant.END, "raise SystemExit('a wrong key')"))
    code, _, error = cli("compare", "HEAD", "--repo", stub.folder)
    assert code == 2
    assert "B, the working tree, exited with code 1. Its last lines:\n  a wrong key" in error


@pytest.mark.slow
def test_each_side_reads_its_own_configs(inspect):
    with pytest.raises(SideError, match=r"(?s)^B, the working tree, exited with code 2.*no_such_key"):
        inspect(("configs/train.yaml", plant.END, "no_such_key: 1\n"))


def test_epochs_that_would_take_days_are_refused():
    found = SimpleNamespace(facts=[{"steps_per_epoch": 2779}], step_seconds=20, fault=None)
    settings, bar = Settings(whole_epochs=True), SimpleNamespace(disable=True)
    with pytest.raises(FlowtrainError, match=r"about 92.63 h; shorten the epoch"):
        Harness(None, [], settings, bar, started=0).time(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare"], "expected one or two revisions"),
        (["compare", "HEAD", "nonesuch"], "nonesuch: no such revision"),
        (["compare", "HEAD", "--repo", "/"], "/: not a git repository"),
        (["compare", "HEAD", "--budget", "soon"], "--budget must be a time"),
        (["compare", "HEAD", "--margin", "nan"], "--margin must be a percentage"),
        (["compare", "HEAD", "--run", "nowhere"], "nowhere: no such run directory"),
        (["compare", "HEAD", "--json", "train.py"], "train.py: exists and is not an earlier result"),
        (["compare", "HEAD"], "end with: -- python train.py"),
        (
            ["compare", "HEAD", "--config-dir", "conf", "model=mine"],
            "end with: -- flowtrain train model=mine --config-dir=conf",
        ),
        (["compare", "HEAD", "--"], "expected a command after --"),
        (["compare", "HEAD", "--link", "data", "--", "true"], "--link data: no such file"),
        (
            ["compare", "HEAD", "--python-b", "old/python", "--", "true"],
            "--python-b old/python: no such Python",
        ),
        (["compare", "HEAD", "--b", "'open", "--", "true"], "--b: no closing quotation"),
        (["compare", "HEAD", "lr=1", "--", "true"], "lr=1: put the command's own arguments after --"),
        (["compare", "HEAD", "--epochs", "--", "true"], "--epochs needs the records"),
        (["time", "python", "train.py"], "expected the command after --"),
        (["bisect", "HEAD"], "expected a good revision"),
        (["bisect", "HEAD", "@"], "are the same commit"),
        (["bisect", "HEAD", "HEAD~1"], "is not an ancestor"),
        (["history", "HEAD~1", "HEAD"], "expected a range"),
        (["history", "HEAD..HEAD~1"], "is not an earlier commit"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(cli, project, monkeypatch, arguments, message):
    project.commit("second")
    monkeypatch.chdir(project.folder)
    code, _, error = cli(*arguments)
    assert code == 2
    assert error.startswith("error: ") and message in error
