import math
import multiprocessing
import os
import pickle
import resource
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lib.training_jobs import checkpoint_of, differences
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException
from tqdm import tqdm

from flowtrain.data.layouts.chairs_split import SplitFileError
from flowtrain.data.pipeline.loader import BatchReader
from flowtrain.data.pipeline.workers import read_in_workers
from flowtrain.errors import FlowtrainError
from flowtrain.training.distributed.ranks import on_all_ranks
from flowtrain.training.losses import MultiscaleLoss
from flowtrain.training.memory import explaining_memory_errors
from tests.helpers import NINE_STEPS, TINY, pair_paths, read_records, write_dataset

RUN = Path("a")
START = [*NINE_STEPS, "run_dir=a"]


@pytest.fixture
def spoil(monkeypatch):
    """spoil(steps, how) changes the loss of these steps, which count from 1."""

    def patch(steps, how):
        real, calls = MultiscaleLoss.__call__, iter(range(1, 100))
        monkeypatch.setattr(
            MultiscaleLoss, "__call__", lambda *all: how(real(*all)) if next(calls) in steps else real(*all)
        )

    return patch


@pytest.mark.parametrize(
    ("how", "fused"),
    [
        (lambda loss: loss + math.inf, True),
        (lambda loss: (loss * 0).sqrt(), True),
        (lambda loss: loss * 1e30, False),
    ],
    ids=["loss", "gradient", "square"],
)
def test_what_is_not_finite_reaches_neither_weights_nor_optimizer(cli, stop_at, spoil, how, fused):
    spoil([2], how)
    stop_at(1, *START, f"speed.fused_optimizer={fused}")
    before = checkpoint_of(RUN)
    stop_at(2, "resume=a")
    after = checkpoint_of(RUN)
    torch.testing.assert_close(after["model"], before["model"], rtol=0, atol=0)
    torch.testing.assert_close(after["optimizer"]["state"], before["optimizer"]["state"], rtol=0, atol=0)
    assert "skipped 1 of 3 steps" in cli("train", "resume=a", "train.steps=3")[1]
    (record,) = read_records(RUN)
    assert (record["skipped_steps"], all(map(math.isfinite, record["train"].values()))) == (1, True)


def test_a_streak_stops_the_run_and_names_its_pairs(cli, spoil):
    write_dataset(Path("set"), "middlebury", numbers=[7])
    spoil([2, 5, 6, 7], lambda loss: loss * math.nan)
    code, _, error = cli("train", *START, "data=middlebury", "data.root=set", "train.max_skipped_steps=3")
    assert code == 2
    assert "not finite in 3 steps in a row, from step 5" in error
    assert "step 5: S7, S7" in error


def test_a_stored_loss_scale_is_restored_and_halves_on_overflow(cli, stop_at, spoil):
    stop_at(1, *START, "speed.precision=float16")
    stored = {"scale": torch.tensor(64.0), "good_steps": torch.tensor(1999.0)}
    torch.save(checkpoint_of(RUN) | {"loss_scaler": stored}, RUN / "checkpoints" / "last.pt")
    spoil([2], lambda loss: loss * math.inf)
    stop_at(2, "resume=a")
    assert checkpoint_of(RUN)["loss_scaler"] == {"scale": 128, "good_steps": 0}
    stop_at(4, "resume=a")
    assert checkpoint_of(RUN)["loss_scaler"] == {"scale": 64, "good_steps": 1}


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_too_full_for_the_curves_stops_the_run_with_one_message(cli, after_step):
    def fill_the_disk():
        (events,) = RUN.glob("events.out.*")
        events.unlink()
        events.symlink_to("/dev/full")

    after_step(4, fill_the_disk)
    code, _, error = cli("train", *START)
    assert (code, "Traceback" in error) == (2, False)
    assert "cannot be written: No space left on device\nThe previous checkpoint, of step 3, is kept" in error


def test_unreadable_pairs_are_named_and_skipped_up_to_a_limit(cli):
    root = write_dataset(Path("set"), "middlebury", numbers=range(1, 7))
    damaged = [root / pair_paths("middlebury", 2)[2], root / pair_paths("middlebury", 4)[0]]
    for path in damaged:
        os.truncate(path, 100)
    data = [*TINY, "data=middlebury", "data.root=set"]
    for workers in (0, 1):
        code, _, error = cli("train", *data, f"train.workers={workers}", f"run_dir={workers}")
        assert code == 0
        assert [error.count(f"skipped an unreadable pair: {path}") for path in damaged] == [1, 1]
    assert [len(record["skipped_pairs"]) for record in read_records("0")] == [2, 2]
    assert differences(Path("0"), Path("1")) == []
    code, _, error = cli("train", *data, "train.max_unreadable_pairs=1")
    assert (code, "That makes 2 unreadable pair(s)" in error) == (2, True)


def test_a_full_disk_keeps_the_previous_checkpoint_and_says_so(cli, after_step, whole_run):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Files stop growing at this size, which the event file stays under and a checkpoint does not.
    after_step(4, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1])))
    try:
        code, _, error = cli("train", *START)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 2
    assert "last.pt: cannot be written: File too large\nThe previous checkpoint, of step 3, is kept" in error
    assert sorted(path.name for path in (RUN / "checkpoints").iterdir()) == ["best.pt", "last.pt"]
    assert cli("train", "resume=a")[0] == 0
    assert differences(RUN, whole_run) == []


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        (
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            "killed, most likely for lack of memory; lower train.workers",
        ),
        (lambda: os._exit(3), "a loader worker died (exit code 3)"),
        (lambda: bytearray(2**60), "the machine ran out of memory; lower train.workers"),
        (lambda: time.sleep(600), "no batch was read within train.timeout_minutes=0.03"),
    ],
    ids=["killed", "crashed", "memory", "stuck"],
)
def test_a_lost_worker_is_explained_and_costs_no_step(cli, monkeypatch, mishap, words):
    read = BatchReader.read
    monkeypatch.setattr(
        BatchReader, "read", lambda source, step: mishap() if step == 4 else read(source, step)
    )
    limit = ["train.timeout_minutes=0.03"] if "timeout" in words else []  # a death must not wait for it
    code, _, error = cli("train", *START, "train.workers=1", *limit)
    assert (code, words in error, "Traceback" in error) == (2, True, False), error
    assert f"{checkpoint_of(RUN)['step']}" in error.partition("To go on: flowtrain train resume=a")[0]
    assert checkpoint_of(RUN)["step"] >= 2
    assert not multiprocessing.active_children()


def test_a_worker_that_is_killed_while_it_prints_does_not_hold_up_the_run(cli, monkeypatch):
    def die_in_mid_message():
        tqdm.write("warning", file=SimpleNamespace(write=lambda _: os.kill(os.getpid(), signal.SIGKILL)))

    read = BatchReader.read
    monkeypatch.setattr(
        BatchReader, "read", lambda source, step: die_in_mid_message() if step == 4 else read(source, step)
    )
    code, _, error = cli("train", *START, "train.workers=1")
    assert (code, "a loader worker was killed" in error) == (2, True), error


def test_a_dead_pinning_thread_is_explained_at_once(monkeypatch):
    class Loader:
        _pin_memory_thread = threading.Thread()

        def __init__(self, *_, **__):
            pass

        def __iter__(self):
            return self

        def __next__(self):
            raise RuntimeError("DataLoader timed out after 1 seconds")

    monkeypatch.setattr("flowtrain.data.pipeline.workers.DataLoader", Loader)
    with pytest.raises(FlowtrainError, match="raise `ulimit -n`"):
        next(read_in_workers(None, range(1), 1, True, 0.05, lambda: None))


def test_running_out_of_memory_in_a_step_saves_and_says_what_to_change(cli, spoil, whole_run):
    spoil([5], lambda _: torch.empty(2**58))
    error = cli("train", *START)[2]
    assert "ran out of memory; set train.micro_batch_size" in error
    assert "Step 4 is saved" in error
    cli("train", "resume=a")
    assert differences(RUN, whole_run) == []


@pytest.mark.parametrize("kind", [TorchDynamoException, FailOnRecompileLimitHit])
def test_a_failure_to_compile_in_mid_run_saves_the_run(cli, spoil, kind):
    def fail(_):
        raise kind("no more")

    spoil([5], fail)
    assert "speed.compile=true failed: no more\nStep 4 is saved" in cli("train", *START)[2]


def test_a_signal_is_heard_while_the_storage_is_stuck(cli, monkeypatch):
    def stall():
        time.sleep(1)
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(600)

    read = BatchReader.read
    monkeypatch.setattr(
        BatchReader, "read", lambda source, step: stall() if step == 2 else read(source, step)
    )
    code, _, error = cli("train", *START, "train.workers=1")
    assert (code, "is saved" in error) == (143, True)


def test_a_closed_pipe_does_not_come_before_the_save(cli, monkeypatch):
    def close_the_pipe(*_):
        signal.raise_signal(signal.SIGINT)
        raise BrokenPipeError

    monkeypatch.setattr("tqdm.tqdm.update", close_the_pipe)
    assert (cli("train", *START)[0], checkpoint_of(RUN)["step"]) == (130, 1)


@pytest.mark.parametrize("text", ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when"])
def test_the_gpu_libraries_own_memory_errors_are_explained(text):
    with pytest.raises(FlowtrainError, match="the GPU ran out of memory"), explaining_memory_errors(""):
        raise RuntimeError(text)


def test_an_error_of_any_kind_can_travel_between_processes():
    error = on_all_ranks(SplitFileError(Path("split.txt"), "is missing"))
    arrived = pickle.loads(pickle.dumps(error))
    assert (type(arrived), str(arrived), vars(arrived)) == (SplitFileError, str(error), vars(error))
