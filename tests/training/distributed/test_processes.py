"""With real processes, on loopback. scripts/check_resilience.py has the longer forms."""

import signal
from pathlib import Path

import check_resilience as checks
import pytest
from lib.training_jobs import Job, checkpoint_of, differences, on_loopback, records_of

from flowtrain.profiling.stragglers import find_straggler
from flowtrain.training.distributed.ranks import Ranks
from tests.helpers import NINE_STEPS

# A hook that holds the run after step 4, until the file is gone.
HOLD = """import time
from flowtrain import Hook

class Hold(Hook):
    def __init__(self, run_dir):
        self.flag = run_dir / "held"

    def after_step(self, step):
        if step == 4 and not (self.flag.parent / "was held").exists():
            self.flag.touch()
            (self.flag.parent / "was held").touch()
            while self.flag.exists():
                time.sleep(0.01)
"""


@pytest.fixture
def held(cli):
    Path("hold.py").write_text(HOLD)
    return ["hooks=hold.py:Hold", "run_dir=a"], Path("a/held")


def test_a_killed_run_resumes_to_the_same_bits(cli, held, whole_run):
    hold, flag = held
    with Job([*NINE_STEPS, *hold]) as job:
        job.wait_until(flag.exists)
        job.signal_all(signal.SIGKILL)
    flag.unlink()
    assert "resuming from step 3" in cli("train", "resume=a", hold[0])[1]
    assert differences(Path("a"), whole_run) == []


@pytest.mark.slow
def test_runs_killed_while_they_save_resume_to_the_same_bits(tmp_path):
    passed, text = checks.kills(tmp_path, count=1)
    assert passed, text


def test_a_second_process_is_refused_and_a_terminal_s_ctrl_c_spares_the_workers(cli, held, whole_run):
    hold, flag = held
    with Job([*NINE_STEPS, *hold, "train.workers=2"]) as job:
        job.wait_until(flag.exists)
        assert f"a is in use by process {job.process.pid}" in cli("train", "resume=a", hold[0])[2]
        job.signal_all(signal.SIGINT)
        flag.unlink()
        output = job.finish(130)
    assert "Step 4 is saved" in output
    assert "Traceback" not in output
    cli("train", "resume=a", hold[0])
    assert differences(Path("a"), whole_run) == []


def test_ranks_and_micro_batches_match_one_process_on_sparse_truth_and_across_a_resume(cli, held):
    hold, flag = held
    data = ["data=kitti2015", f"data.root={checks.write_sparse_pairs(Path('pairs'))}", "loss=robust"]
    recipe = [*checks.RECIPE, *data, "train.steps=6", "train.steps_per_epoch=3"]
    cli("train", *recipe, "run_dir=one")
    cli("train", *recipe, "run_dir=passes", "train.micro_batch_size=2")
    assert checks.gap_between(Path("one"), Path("passes")) < checks.ROUNDING

    with Job([*recipe, *hold, "train.micro_batch_size=1"], on_loopback(1, 2)) as job:
        job.wait_until(flag.exists)
        checks.rank_of([job], 1).send_signal(signal.SIGUSR1)
        flag.unlink()
        output = job.finish(1)  # torchrun's own code
    assert (output.count("stopped by SIGUSR1"), output.count("epoch 1/2")) == (1, 1)
    assert checkpoint_of(Path("a"))["step"] in (4, 5)  # rank 1 may have agreed to the next step already
    assert "ranks 2 -> 1" in cli("train", "resume=a", hold[0])[1]
    assert checks.gap_between(Path("one"), Path("a")) < checks.ROUNDING
    first = records_of(Path("a"))[0]
    assert (first["pairs"], len(first["ranks"]), first["phase_seconds"]["rank_wait"] > 0) == (9, 2, True)


@pytest.mark.slow
def test_two_nodes_finish_a_run_though_a_rank_is_killed(held, whole_run):
    hold, flag = held
    command, options = [*NINE_STEPS, *hold], [*on_loopback(2, 1), "--max-restarts=3"]
    with Job(command, options) as one, Job(command, options) as other:
        one.wait_until(flag.exists)
        checks.rank_of([one, other], 1).kill()
        flag.unlink()
        output = one.finish() + other.finish()
    assert "resuming from step 3" in output
    assert checks.gap_between(whole_run, Path("a")) < 10 * checks.ROUNDING


@pytest.mark.parametrize(("batch", "count"), [(8, 1), (8, 3), (5, 5), (17, 16)])
def test_the_ranks_parts_make_up_the_batch(batch, count):
    parts = [Ranks(rank, count).batch_positions(batch) for rank in range(count)]
    assert [position for part in parts for position in part] == list(range(batch))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_a_straggler_is_named_with_its_phase():
    def rank(host, data_wait):
        return {
            "host": host,
            "phase_seconds": {"data_wait": data_wait, "forward": 10, "rank_wait": 9 - data_wait},
        }

    slow = find_straggler([rank("a", 1), rank("b", 8), rank("c", 1)])
    assert (slow.rank, slow.host, slow.seconds, slow.phase) == (1, "b", 7, "data_wait")
    assert find_straggler([rank("a", 1), rank("b", 2)]) is None
