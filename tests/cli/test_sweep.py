import json
import math
import re
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import yaml

from flowtrain import Hook
from tests import manual
from tests.helpers import TINY, read_records, write_dataset

SHORT = [*TINY, "train.steps=2"]
GRID, OPTUNA, JOBLIB = manual.commands("sweeps.md")
needs_plugins = pytest.mark.skipif(
    not find_spec("hydra_plugins"), reason="the extra `sweeps` is not installed"
)


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def table(output):
    return [re.split(r"\s{2,}", line.strip()) for line in re.findall(r"(?m)^ +\d+  .*", output)]


def score(run_dir):
    return read_records(run_dir)[-1]["validation"]["epe"]


def weights(run_dir):
    return torch.load(f"{run_dir}/checkpoints/last.pt", weights_only=True)["model"]


def test_the_manual_s_sweep_has_a_run_and_a_row_for_each_job(cli):
    code, output, _ = cli(*GRID, *SHORT)
    folders = [f"runs/rates/{number}" for number in range(4)]
    arguments = [f"optimizer.lr={lr} seed={seed}" for lr in (0.001, 0.005) for seed in (0, 1)]
    rows = [[one[-1], own, f"{score(one):.3f}", one] for one, own in zip(folders, arguments, strict=True)]
    assert (code, table(output)) == (0, rows)
    assert output.splitlines()[-1].startswith(f"best: job {min(folders, key=score)[-1]} ")
    assert names("runs/rates") == ["0", "1", "2", "3", "jobs", "multirun.yaml"]
    assert names() == ["runs"]

    assert cli("train", *SHORT, "optimizer.lr=5e-3", "seed=1", "run_dir=alone")[0] == 0
    torch.testing.assert_close(weights("alone"), weights(folders[3]), rtol=0, atol=0)

    before = Path("runs/rates/multirun.yaml").read_bytes()
    assert "already holds" in cli(*GRID, *SHORT, "seed=7,8")[2]
    assert Path("runs/rates/multirun.yaml").read_bytes() == before


def test_files_and_odd_paths_are_swept_and_every_config_file_counts(cli):
    Path("é=1.yaml").write_text("lr: 0.002")
    Path("seed.yaml").write_text("seed: 5")
    subdir = "hydra.sweep.subdir=lr_${optimizer.lr}"
    assert cli("train", *SHORT, "config=seed.yaml", "-m", "optimizer=é=1.yaml,adam", subdir)[0] == 0
    configs = {
        one.parent.name: yaml.safe_load(one.read_text()) for one in Path().glob("runs/*/*/config.yaml")
    }
    assert configs.keys() == {"lr_0.002", "lr_0.007"}
    assert {(one["seed"], one["model"]["name"]) for one in configs.values()} == {(5, "pwcnet_small")}


def test_a_job_that_fails_loses_neither_the_others_nor_the_table(cli):
    code, output, error = cli(
        "train", *TINY, "-m", "device=cuda:99,cpu", "optimizer.lr=1e6,1e-3", "run_dir=s", "train.steps=4"
    )
    assert [row[2] for row in table(output)] == ["failed", "failed", "diverged", f"{score('s/3'):.3f}"]
    assert (code, error.splitlines()[-1]) == (2, "error: 3 of 4 jobs did not finish")
    assert not Path("s/0").exists()
    assert json.loads(Path("s/jobs/job_2.json").read_text())["status"] == "diverged"


def test_under_m_a_comma_is_a_sweep_and_brackets_are_a_mixture(cli):
    _, output, _ = cli("train", *SHORT, "-m", "data=[sintel,hd1k],chairs", "data.root=missing")
    assert [row[1] for row in table(output)] == ["data=[sintel,hd1k]", "data=chairs"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("seed=1,-1", "seed must be"),
        ("optimizer.lrr=1,2", "did you mean optimizer.lr"),
        ("run_dir=a,b", "hydra.sweep.subdir"),
        ("seed=interval(0,1)", "does not support"),
    ],
)
def test_a_mistake_in_any_job_stops_the_sweep_before_the_first(cli, argument, message):
    code, _, error = cli("train", "-m", *SHORT, argument)
    assert (code, message in error, error.count("\n"), names()) == (2, True, 1, [])


class StopsOnce(Hook):
    def after_step(self, step):
        if Path("s/1").exists() and not Path("stopped").exists():
            Path("stopped").touch()
            signal.raise_signal(signal.SIGTERM)


@pytest.mark.slow
def test_a_stopped_sweep_starts_no_other_job_and_goes_on_later(cli):
    command = ["train", "-m", *TINY, "seed=0,1,2", "run_dir=s", f"hooks={__name__}.StopsOnce"]
    code, output, error = cli(*command)
    assert (code, [row[2] for row in table(output)][1:]) == (128 + signal.SIGTERM, ["stopped"])
    assert "run_dir=s resume=auto" in error
    code, output, _ = cli(*command, "resume=auto")
    assert (code, len(table(output))) == (0, 3)
    assert "s/0 has done its 6 steps" in output and "s/1, resuming from step" in output


class Returns:
    def on_job_end(self, config, job_return):
        Path(f"returned_{config.hydra.job.num}").write_text(str(job_return.return_value))


def test_a_file_may_ask_for_the_sweep_and_the_task_returns_the_score(cli):
    sweeper = {"params": {"validation.every": "1,0"}}
    callbacks = {"mine": {"_target_": f"{__name__}.Returns"}}
    Path("own.yaml").write_text(
        yaml.safe_dump({"hydra": {"mode": "MULTIRUN", "sweeper": sweeper, "callbacks": callbacks}})
    )
    code, output, _ = cli("train", *SHORT, "config=own.yaml", "hydra.sweep.dir=s")
    assert (code, table(output)[1][2]) == (0, "not validated")
    assert [float(Path(f"returned_{number}").read_text()) for number in (0, 1)] == [score("s/0"), math.inf]


@pytest.mark.slow
@needs_plugins
def test_the_manual_s_optuna_search_reports_its_best_job_from_a_wheel(installed, tmp_path):
    manual.save_files("sweeps.md", tmp_path)
    code, output, error = installed()(*OPTUNA, *SHORT)
    assert (code, len(table(output))) == (0, 6), error
    best = min(tmp_path.glob("runs/search/[0-9]"), key=score)
    found = yaml.safe_load((tmp_path / "runs/search/optimization_results.yaml").read_text())
    rate = yaml.safe_load((best / "config.yaml").read_text())["optimizer"]["lr"]
    assert (found["best_value"], found["best_params"]) == (score(best), {"optimizer.lr": rate})
    assert output.splitlines()[-1].startswith(f"best: job {best.name} (optimizer.lr={rate})")


@pytest.mark.slow
@needs_plugins
def test_a_diverged_trial_does_not_end_an_optuna_search(installed):
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "optimizer.lr=1e6,1e-3", "run_dir=é s"]
    code, output, _ = installed()("train", "-m", *TINY, *search)
    assert (code, "diverged" in output, "Best parameters: {'optimizer.lr': 0.001}" in output) == (
        2,
        True,
        True,
    )


@pytest.mark.slow
@needs_plugins
def test_the_manual_s_launcher_gives_the_same_weights_from_a_wheel(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "my_optimizer.py").write_text("import torch\nclass Mine(torch.optim.SGD): pass")
    (tmp_path / "mine.yaml").write_text("_target_: my_optimizer.Mine\nlr: 1e-3")
    run, keys = installed(), [*SHORT, "optimizer=mine.yaml", "train.workers=1"]
    code, output, error = run(*JOBLIB, *keys)
    assert (code, len(table(output))) == (0, 2), error
    assert run(*GRID, *keys)[0] == 0
    runs = tmp_path / "runs"
    torch.testing.assert_close(weights(runs / "seeds/1"), weights(runs / "rates/1"), rtol=0, atol=0)


def test_a_colon_or_a_space_in_a_path_reaches_each_job(cli):
    Path("my hook.py").write_text("import flowtrain\nclass Mine(flowtrain.Hook): ...")
    write_dataset(Path("at 12:30"), "folder")
    keys = "hooks=my hook.py:Mine", "data=folder", "data.root=at 12:30", "data.check_flow=false"
    code, _, error = cli("train", "-m", *SHORT, *keys, "seed=0", "run_dir=sweep")
    assert code == 0, error
    assert yaml.safe_load(Path("sweep/0/config.yaml").read_text())["hooks"] == ["my hook.py:Mine"]
