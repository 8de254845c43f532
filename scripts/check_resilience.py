"""Does a run survive? Kills real processes, and sets several ranks against one, all on this machine's CPU.

It takes about ten minutes on two cores. Exits with 1 if a check fails.
"""

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
import torch
from lib.training_jobs import Job, checkpoint_of, differences, on_loopback, records_of, run_to_the_end

from flowtrain import write_flow

Result = tuple[bool, str]
RECIPE = [
    *("model=pwcnet_small", "data=synthetic", "loss=epe"),
    *("device=cpu", "augment=full", "augment.crop=[48,48]", "train.batch_size=3", "train.log_every=4"),
    *("data.generator.val_size=[48,64]", "data.generator.val_pairs=3"),
    *("train.steps=24", "train.steps_per_epoch=6"),
]
SAVING_ALWAYS = "train.checkpoint_minutes=1e-6"  # so that many kills fall in a save
ROUNDING = 1e-4  # a gradient that is weighed wrongly is off by a tenth or more


def kills(folder: Path, count: int = 30) -> Result:
    """Every other kill waits for a save, and every third run is also killed as it starts, or starts again."""
    with Job([*RECIPE, SAVING_ALWAYS, f"run_dir={folder / 'whole'}"]) as job:
        job.wait_until((folder / "whole" / "checkpoints").exists)
        started = time.monotonic()
        job.wait_until(lambda: len(records_of(folder / "whole")) == 4)
        seconds = time.monotonic() - started
        job.finish()
    chance, moments, faults = random.Random(0), Counter[str](), []
    for number in range(count):
        run = folder / str(number)
        command = [*RECIPE, SAVING_ALWAYS, f"run_dir={run}", "resume=auto"]
        for is_early in {2: (False, True), 5: (True, False)}.get(number % 6, (False,)):
            workers, delay = f"train.workers={chance.randrange(3)}", chance.uniform(0, 0.8 * seconds)
            if is_early:
                moments[_kill([*command, workers], run, ".lock", delay / 8, in_a_save=False)] += 1
            else:
                moments[_kill([*command, workers], run, "checkpoints", delay, in_a_save=number % 2 == 0)] += 1
        run_to_the_end([*command, f"train.workers={chance.randrange(3)}"])
        found = differences(run, folder / "whole", killed_at_random=True)
        faults += [f"run {number}: {name}" for name in found]
        faults += [f"run {number}: {path.name} is left" for path in _half_written(run)]
    where = ", ".join(f"{times} {moment}" for moment, times in moments.most_common())
    return not faults, f"{count} runs; kills: {where}; differences: {'; '.join(faults) or 'none'}"


def _kill(command: list[str], run: Path, sign: str, seconds: float, in_a_save: bool) -> str:
    """So long after it has taken the run's lock and `sign` exists. Returns where the kill fell."""
    with Job(command) as job:
        job.wait_until(
            lambda: (run / ".lock").exists() and f" {job.process.pid} " in (run / ".lock").read_text()
        )
        job.wait_until((run / sign).exists)
        time.sleep(seconds)
        while in_a_save and not any((run / "checkpoints").glob(".*")) and job.process.poll() is None:
            pass
        with suppress(psutil.NoSuchProcess):
            job.process.send_signal(signal.SIGKILL)
        job.process.wait()
    if _half_written(run):
        return "with a file half written"
    if not (run / "checkpoints" / "last.pt").exists():
        return "before the first checkpoint"
    return "after the end" if len(records_of(run)) == 4 else "elsewhere"


def _half_written(run: Path) -> list[Path]:
    return [path for path in run.rglob(".*") if path.name != ".lock"]


def ranks(folder: Path) -> Result:
    """The batch of three is shared unevenly."""
    gaps = {}
    sparse = ["data=kitti2015", f"data.root={write_sparse_pairs(folder / 'pairs')}", "loss=robust"]
    for truth, data in (("dense", []), ("sparse", sparse)):
        recipe, one = [*RECIPE, *data, "train.steps=3"], folder / truth
        run_to_the_end([*recipe, f"run_dir={one}"])
        run_to_the_end([*recipe, f"run_dir={one}_ranks"], on_loopback(1, 2))
        run_to_the_end([*recipe, f"run_dir={one}_passes", "train.micro_batch_size=2"])
        gaps[f"two ranks, {truth}"] = gap_between(one, Path(f"{one}_ranks"))
        gaps[f"accumulation, {truth}"] = gap_between(one, Path(f"{one}_passes"))
    return max(gaps.values()) < ROUNDING, "; ".join(f"{name} {gap:.0e}" for name, gap in gaps.items())


def write_sparse_pairs(root: Path) -> Path:
    """In KITTI's layout. From none to all of a pair's pixels have ground truth."""
    chance = np.random.default_rng(0)
    (root / "training" / "image_2").mkdir(parents=True)
    for number, share in enumerate((0.0, 0.02, 0.2, 0.6, 1.0)):
        scene = cv2.resize(chance.integers(256, size=(16, 24, 3), dtype=np.uint8), None, fx=4, fy=4)
        for frame, picture in ((10, scene), (11, np.roll(scene, number, axis=1))):
            cv2.imwrite(str(root / f"training/image_2/{number:06d}_{frame}.png"), picture)
        flow, valid = np.full((64, 96, 2), (number, 0), np.float32), chance.random((64, 96)) < share
        write_flow(root / f"training/flow_occ/{number:06d}_10.png", flow, valid)
    return root


def gap_between(run: Path, other: Path) -> float:
    """The largest relative difference of the weights, Adam's mean gradient, and the records' figures."""

    def figures(folder: Path) -> list[torch.Tensor]:
        last = checkpoint_of(folder)
        means = [state["exp_avg"] for state in last["optimizer"]["state"].values()]
        parts = [part for record in records_of(folder) for part in (record["train"], record["validation"])]
        recorded = [torch.tensor(part[key]) for part in parts for key in ("loss", "epe") if key in part]
        return [torch.cat([t.flatten() for t in some]) for some in (last["model"].values(), means)] + recorded

    return max(float((a - b).norm() / a.norm()) for a, b in zip(figures(run), figures(other), strict=True))


def nodes(folder: Path) -> Result:
    """Each rank is killed in a run of its own, and torchrun's restart has to finish that run."""
    recipe, faults = [*RECIPE, "train.steps=48", "train.timeout_minutes=1"], []
    for name, victim in (("whole", None), ("0", 0), ("1", 1)):
        run, options = folder / name, [*on_loopback(2, 1), "--max-restarts=3"]
        with ExitStack() as stack:
            jobs = [stack.enter_context(Job([*recipe, f"run_dir={run}"], options)) for _ in range(2)]
            if victim is not None:
                jobs[0].wait_until((run / "epochs.jsonl").exists)
                rank_of(jobs, victim).kill()
            output = "".join(job.finish() for job in jobs)
        if victim is not None:
            faults += [f"rank {victim}: {name}" for name in differences(run, folder / "whole")]
            faults += [f"rank {victim}: no resume"] * ("resuming from step" not in output)
    return not faults, f"rank 0 killed, then rank 1; differences: {'; '.join(faults) or 'none'}"


def rank_of(jobs: Sequence[Job], rank: int) -> psutil.Process:
    children = (child for job in jobs for child in job.process.children())
    return next(child for child in children if child.environ().get("RANK") == str(rank))


def leaks(folder: Path) -> Result:
    """Of the trainer and its two workers together, at their most in the last epoch."""
    used = []
    for epochs in (10, 100):
        run = folder / str(epochs)
        steps = [f"train.steps={20 * epochs}", "train.steps_per_epoch=20", "train.checkpoint_minutes=0.005"]
        with Job([*RECIPE, *steps, "train.workers=2", f"run_dir={run}"]) as job:
            for done in range(1, epochs):
                job.wait_until(lambda done=done, run=run: len(records_of(run)) >= done)  # type: ignore[misc]
            used.append(np.max([_in_use(job.process) for _ in range(100)], axis=0))
            job.finish()
    (memory, files), (later_memory, later_files) = used
    text = f"200 steps: {memory:.0f} MB, {files:.0f} open files; "
    text += f"2000 steps: {later_memory:.0f} MB, {later_files:.0f} open files"
    return later_memory < 1.03 * memory and later_files < files + 20, text


def _in_use(main: psutil.Process) -> tuple[float, int]:
    memory, files = 0.0, 0
    for process in (main, *main.children()):
        with suppress(psutil.NoSuchProcess):
            memory, files = memory + process.memory_info().rss / 1e6, files + process.num_fds()
    return memory, files


def main() -> int:
    checks: dict[str, Callable[[Path], Result]] = {one.__name__: one for one in (kills, ranks, nodes, leaks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(checks), default=list(checks))
    failed = False
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            passed, text = checks[name](Path(folder))
        print(f"{name}: {'passed' if passed else 'FAILED'}: {text}", flush=True)
        failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
