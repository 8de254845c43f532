"""The real packages, offline: wandb writes its transaction log, and MLflow a local store."""

import csv
import json
import os
import shutil
import signal
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from lib.training_jobs import Job
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

from flowtrain.compare.processes.programs import OwnTraining
from flowtrain.hooks.console import ConsoleHook
from flowtrain.hooks.loggers.mlflow_logger import MlflowLogger
from flowtrain.hooks.records import RecordsHook
from tests.helpers import TINY, commands_of, read_records

KEYS = [*TINY, "train.log_every=1"]
EVERY = "logger=csv,wandb,mlflow"


class Killed(BaseException):
    """Ends a run with no checkpoint, as SIGKILL does."""


@pytest.fixture(autouse=True)
def local_stores(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        if name not in ("WANDB_MODE", "WANDB_ERROR_REPORTING", "MLFLOW_DISABLE_TELEMETRY"):
            monkeypatch.delenv(name)
    for name in ("XDG_STATE_HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # A new database would take seconds.
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Trains until `hook` is about to handle step `at`, and then kills the run or sends it SIGTERM."""

    def run(at, *keys, kill=True, hook=(ConsoleHook, "after_step")):
        def stop(_, event):
            if getattr(event, "step", event) == at:
                if kill:
                    raise Killed
                signal.raise_signal(signal.SIGTERM)

        with monkeypatch.context() as patch:
            patch.setattr(*hook, stop)
            if kill:
                with pytest.raises(Killed):
                    cli("train", *keys)
            else:
                assert cli("train", *keys)[0] == 128 + signal.SIGTERM

    return run


def mlflow_runs():
    from mlflow import MlflowClient

    client = MlflowClient()
    return client.search_runs([one.experiment_id for one in client.search_experiments()])


def wandb_records(kind):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, which hold whole records or their parts."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(Path("wandb").glob("offline-run-*/*.wandb"), key=lambda one: one.stat().st_mtime_ns):
        content, place, parts = path.read_bytes(), 7, b""
        while place + 7 <= len(content):
            if (left := -place % 32768) in range(1, 7):
                place += left
                continue
            length, part_kind = struct.unpack_from("<HB", content, place + 4)
            parts, place = parts + content[place + 7 : place + 7 + length], place + 7 + length
            if part_kind in (1, 4):
                record, parts = Record.FromString(parts), b""
                if record.HasField(kind):
                    yield getattr(record, kind)


def curves(name, run="run"):
    """The points (step, value) that each logger holds."""
    from mlflow import MlflowClient

    with Path(run, "metrics.csv").open(newline="") as file:
        in_csv = [(int(row["step"]), float(row[name])) for row in csv.DictReader(file) if row[name]]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in row.item}
        for row in wandb_records("history")
    ]
    [of_mlflow] = mlflow_runs()
    history = MlflowClient().get_metric_history(of_mlflow.info.run_id, name)
    return {
        "csv": in_csv,
        "wandb": [(row["_step"], row[name]) for row in rows if name in row],
        "mlflow": [(point.step, point.value) for point in history],
    }


def assert_whole_and_once(steps=6):
    shown = EventAccumulator("run").Reload().Scalars("train/loss")
    assert [point.step for point in shown] == list(range(1, steps + 1))
    for logger, points in curves("train/loss").items():
        assert points == [(point.step, pytest.approx(point.value)) for point in shown], logger
    for logger, points in curves("validation/epe").items():
        assert points == [(one["step"], one["validation"]["epe"]) for one in read_records("run")], logger
    assert len({run.run_id for run in wandb_records("run")}) == 1
    assert mlflow_runs()[0].info.status == "FINISHED"


@pytest.mark.parametrize(
    ("at", "how"),
    [
        (6, {}),  # Steps 4 and 5 were sent, and are computed again.
        (3, {"kill": False}),  # The epoch's last step is saved, but not yet validated.
        (3, {"hook": (RecordsHook, "after_epoch")}),  # The epoch is saved, but not yet logged.
    ],
)
def test_a_resumed_run_continues_each_logger_with_no_gap_and_no_repeat(cli, interrupt, at, how):
    interrupt(at, *KEYS, EVERY, "run_dir=run", **how)
    assert mlflow_runs()[0].info.status == "KILLED"
    assert cli("train", "resume=run")[0] == 0
    assert_whole_and_once()


def test_the_jobs_of_a_sweep_each_get_a_run_with_its_hyperparameters_and_close_it(cli):
    assert cli("train", "-m", *KEYS, "train.steps=1", "logger=[wandb,mlflow]", "seed=1,2")[0] == 0
    assert {(run.data.params["seed"], run.info.status) for run in mlflow_runs()} == {
        ("1", "FINISHED"),
        ("2", "FINISHED"),
    }
    assert len({run.run_id for run in wandb_records("run")}) == 2
    assert [one.exit_code for one in wandb_records("exit")] == [0, 0]
    assert [
        item.value_json for one in wandb_records("config") for item in one.update if item.key == "seed"
    ] == ["1", "2"]


def test_a_run_can_be_extended_and_given_a_logger_later(cli):
    assert cli("train", *KEYS, "train.steps=3", "logger=mlflow", "run_dir=run")[0] == 0
    assert cli("train", "resume=run", "train.steps=6", EVERY)[0] == 0
    assert all([step for step, _ in points] == [3, 6] for points in curves("validation/epe").values())
    [run] = mlflow_runs()
    assert (run.data.params["train.steps"], run.data.tags["resumed.train.steps"]) == ("3", "6")


def test_a_downloaded_run_sends_nothing_unless_the_command_asks(cli, interrupt, tmp_path, monkeypatch):
    interrupt(5, *KEYS, EVERY, "run_dir=theirs")
    shutil.copytree("theirs", "run")
    shutil.rmtree("wandb")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mine").as_uri())
    assert cli("train", *KEYS, "checkpoint=theirs", "train.steps=1")[0] == 0
    code, output, error = cli("train", "resume=run")
    assert code == 0 and "nothing is sent to wandb or mlflow" in output + error
    assert not Path("wandb").exists() and not Path("mine").exists()
    assert yaml.safe_load(Path("run/config.yaml").read_text())["logger"] == ["csv"]
    assert cli("train", "resume=run", "train.steps=7", "logger=mlflow")[0] == 0
    assert len(mlflow_runs()) == 1


def test_a_run_s_folder_cannot_set_the_address(cli, interrupt, tmp_path):
    interrupt(5, *KEYS, "logger=mlflow", "run_dir=run")
    with Path("run/config.yaml").open("a") as file:
        yaml.safe_dump(
            {"hydra": {"job": {"env_set": {"MLFLOW_TRACKING_URI": (tmp_path / "theirs").as_uri()}}}}, file
        )
    cli("train", "resume=run")
    assert not Path("theirs").exists()


def test_the_manual_s_commands_log(cli):
    with_csv, with_services = commands_of("loggers.md")
    assert cli(*with_csv, *KEYS, "train.steps=1")[0] == cli(*with_services, *KEYS, "train.steps=1")[0] == 0
    header = Path("runs/logged/metrics.csv").read_text().splitlines()[0].split(",")
    assert [header[column - 1] for column in (1, 2, 7)] == ["step", "train/loss", "validation/epe"]
    assert len(mlflow_runs()) == len(list(wandb_records("history"))) == 1


def test_a_missing_package_is_named_before_a_run_directory_is_made(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    code, _, error = cli("train", *KEYS, "logger=wandb", "run_dir=run")
    assert code == 2 and "pip install wandb" in error and not Path("run").exists()
    code, _, error = cli("train", *KEYS, "logger=wanb")
    assert code == 2 and "logger must be one of tensorboard, csv, wandb, mlflow" in error


def test_a_logger_that_cannot_start_stops_a_new_run_but_not_a_resumed_one(cli, interrupt, monkeypatch):
    interrupt(5, *KEYS, "logger=mlflow", "run_dir=run")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-scheme:store")
    code, _, error = cli("train", *KEYS, EVERY, "run_dir=new")
    assert code == 2 and "logger=mlflow cannot start" in error and not Path("new").exists()
    assert [one.exit_code for one in wandb_records("exit")] == [1]
    code, output, error = cli("train", "resume=run")
    assert code == 0 and "the run goes on without it" in output + error


def test_a_logger_that_fails_later_does_not_end_the_training(cli, monkeypatch):
    def send(self, step, scalars):
        raise ConnectionError("the server has gone")

    monkeypatch.setattr(MlflowLogger, "send", send)
    code, output, error = cli("train", *KEYS, "logger=[mlflow,csv]", "run_dir=run")
    assert code == 0 and (output + error).count("the server has gone") == 1
    assert "MlflowLogger.on_progress failed" in output + error
    assert len(Path("run/metrics.csv").read_text().splitlines()) == 7


@pytest.mark.parametrize(
    ("saved_as", "is_read"),
    [
        (lambda text: text.encode("utf-8-sig"), True),
        (lambda text: text.encode()[:-40], True),
        (lambda text: text.encode("utf-16"), False),
        (lambda text: text.replace(",", ";").encode(), False),
    ],
)
@pytest.mark.slow
def test_a_csv_file_that_was_saved_again_is_continued_or_left_alone(cli, interrupt, saved_as, is_read):
    interrupt(6, *KEYS, "logger=csv", "run_dir=run")
    path = Path("run/metrics.csv")
    path.write_bytes(content := saved_as(path.read_text()))
    code, output, error = cli("train", "resume=run")
    assert code == 0
    if is_read:
        assert [line.partition(",")[0] for line in path.read_text().splitlines()] == ["step", *"123456"]
    else:
        assert path.read_bytes() == content and "metrics.csv: expected UTF-8, commas" in output + error


def test_the_hparams_tab_has_a_row_for_each_run_with_its_last_score(cli, interrupt):
    assert cli("train", *KEYS, "optimizer.lr=0.001", "run_dir=runs/whole")[0] == 0
    interrupt(2, *KEYS, "optimizer.lr=0.002", "run_dir=runs/resumed")  # before any checkpoint
    interrupt(5, "resume=runs/resumed")
    assert cli("train", "resume=runs/resumed")[0] == 0
    events = EventMultiplexer().AddRunsFromDirectory("runs").Reload()
    routes = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(events, "runs"))).get_plugin_apps()
    request = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10}
    rows = Client(routes["/session_groups"]).post(json=request).json["sessionGroups"]
    assert [(row["name"], row["hparams"]["optimizer.lr"]) for row in rows] == [
        ("resumed", 0.002),
        ("whole", 0.001),
    ]
    for row in rows:
        first = row["metricValues"][0]
        assert first["name"]["tag"] == "hparams/validation_epe"
        assert first["value"] == pytest.approx(read_records(f"runs/{row['name']}")[-1]["validation"]["epe"])


@pytest.mark.parametrize(("config", "keys"), [({"logger": ["wandb"]}, ["logger=[]"]), ({}, [])])
def test_compare_turns_the_loggers_off_in_a_revision_that_has_them(tmp_path, config, keys):
    program = object.__new__(OwnTraining)
    program._configs, program._train = {"A": config}, lambda side, keys: keys
    side = SimpleNamespace(name="A", copy=SimpleNamespace(root=tmp_path, reset=lambda: None))
    assert [key for key in program.start(side, None) if key.startswith("logger")] == keys


@pytest.mark.slow
def test_two_ranks_log_once_to_mlflow_s_default_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with Job(
        [*KEYS, EVERY, "train.workers=1", "run_dir=run"], torchrun=["--standalone", "--nproc-per-node=2"]
    ) as job:
        job.finish()
    assert Path("mlflow.db").exists()
    assert_whole_and_once()
