"""The examples of docs/own-loss.md and docs/resuming.md, read from those pages."""

import runpy
import signal
import sys
import zipfile
from pathlib import Path

import pytest
from lib.training_jobs import Job, checkpoint_of, differences, on_loopback, run_to_the_end

from tests.helpers import TINY, commands_of, read_records, write_examples
from tests.training.distributed.test_processes import HOLD


@pytest.fixture(autouse=True)
def _examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_examples("own-loss.md")
    write_examples("resuming.md")
    yield
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("size", ["tiny", pytest.param("as shown", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_page_s_commands_train(cli, size):
    *commands, mistaken = commands_of("own-loss.md")
    shrunk = [*TINY[1:], "model=pwcnet_small"] if size == "tiny" else []
    for command in commands:
        code, _, error = cli(*command, *shrunk)
        assert code == 0, error
    runs = sorted(Path("runs").iterdir())
    assert len(runs) == len(commands) == 5
    assert not any(record["skipped_steps"] for run in runs for record in read_records(run))
    assert checkpoint_of(Path("runs/mirror"))["loss"]["log_scale"] != 0
    if not shrunk:
        first, last = read_records("runs/l1")
        assert last["train"]["loss"] < 0.9 * first["train"]["loss"]

    code, _, error = cli(*mistaken, *shrunk)
    assert "error: loss: my_losses.sequence_l1: TypeError" in error and "line 9, in sequence_l1" in error
    assert (code, sorted(Path("runs").iterdir())) == (2, runs)


def kill_and_resume(ranks, overrides, held_step, train):
    """`train` runs a command to its end."""
    whole, killed, again = (
        one[1:] + overrides for one in commands_of("resuming.md") if "config=noisy.yaml" in one
    )
    Path("hold.py").write_text(HOLD.replace("step == 4", f"step == {held_step}"))
    train(whole)
    with Job([*killed, "hooks=hold.py:Hold"], on_loopback(1, ranks) if ranks > 1 else ()) as job:
        job.wait_until(Path("runs/killed/held").exists)
        processes = job.process.children(recursive=True)
        job.signal_all(signal.SIGKILL)
        for process in processes:
            process.kill()
    saved = checkpoint_of(Path("runs/killed"))["step"]
    assert 0 < saved < held_step and f"resuming from step {saved}" in train(again)
    runpy.run_path("same.py")
    assert differences(Path("runs/killed"), Path("runs/whole")) == []


@pytest.mark.slow
def test_batch_norm_and_dropout_under_sgd_resume_after_a_kill(cli):
    kill_and_resume(1, TINY[1:], 5, lambda command: cli("train", *command)[1])


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_they_resume_after_a_kill_from_a_wheel_on_one_rank_and_on_two(
    ranks, wheel, tmp_path_factory, monkeypatch
):
    site = tmp_path_factory.mktemp("site")
    zipfile.ZipFile(wheel).extractall(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    with Path("noisy_net.py").open("a") as file:
        file.write(f"import flowtrain\nassert flowtrain.__file__.startswith({str(site)!r})\n")

    def train(command):
        return run_to_the_end(command, on_loopback(1, ranks) if ranks > 1 else ())

    kill_and_resume(ranks, ["device=cpu"], 60, train)
