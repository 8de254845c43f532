"""How often is `flowtrain compare` right? Runs it on planted commits, with its default options.

It takes about two hours on two cores, which must be otherwise idle. Results are kept in the folder,
so a stopped calibration goes on where it was. Exits with 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, median
from typing import Any

import planted_commits as planted
import torch

from flowtrain.allocator import keep_freed_memory
from flowtrain.cli.configuration import compose_config
from flowtrain.data.datasets import open_dataset
from flowtrain.data.loading import BatchSource, load_batches
from flowtrain.models.loading import build_model
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.timelines import HostTimeline
from flowtrain.training.config import RunConfig
from flowtrain.training.step import TrainingStep

Report = dict[str, Any]
RECIPE = ["model=pwcnet_small", "data=synthetic", "loss=epe"]
MORE_WORK = 30 / 29 - 1
PHASES = ("forward", "backward", "optimizer", "augmentation", "data_wait")
# One core's worth, in bursts, which is harder to cancel than a steady load.
NEIGHBOUR = """import random, time
while True:
    until = time.time() + random.uniform(0.5, 5)
    while time.time() < until: pass
    time.sleep(random.uniform(0.5, 5))"""


@dataclass(frozen=True)
class Case:
    edits: Callable[[int], list[planted.Edit]]  # for the run with this number
    is_right: Callable[[Report, int], bool]
    runs: int = 1
    needed: int = 1


@cache
def products_for(share: float) -> int:
    """How many products add this share to a step, found by timing them inside real steps."""
    keep_freed_memory()
    config, device = compose_config("train", RunConfig, ["device=cpu", *RECIPE]), torch.device("cpu")
    source = BatchSource(open_dataset(config.data, "train").pairs, config.augment, config.train.batch_size, 0)
    trainer, clock = TrainingStep(build_model(config.model), config, device), PhaseClock(HostTimeline())
    batches, count = load_batches(source, range(300), 0, device), 50
    for first in range(0, 300, 100):  # the first hundred also warm up
        work, step_seconds, work_seconds = compile(planted.products(count), "work", "exec"), 0.0, 0.0
        for step in range(first, first + 100):
            start = time.perf_counter()
            trainer(next(batches), step, clock)
            middle = time.perf_counter()
            exec(work, {"torch": torch})
            step_seconds, work_seconds = (
                step_seconds + middle - start,
                work_seconds + time.perf_counter() - middle,
            )
        count = round(count * share * step_seconds / work_seconds)
    print(f"{count} products are {share:.1%} of a step")
    return count


def more_work(run: int) -> list[planted.Edit]:
    return [planted.in_phase(PHASES[run % len(PHASES)], planted.products(products_for(MORE_WORK)))]


def slower_in(report: Report, *phases: str) -> bool:
    return report["verdict"] == "slower" and report["phase"] in phases and unchanged(report)


def unchanged(report: Report) -> bool:
    return bool(report["numerics"]["verdict"] == "bit-identical")


def no_alarm(report: Report) -> bool:
    return report["verdict"] in ("same", "inconclusive") and unchanged(report)


def names_correlation(report: Report) -> bool:
    named = {one["operator"] for one in report["operators"][:2] if one["time_changed"]}
    return named == {"correlation forward", "correlation backward"}


CASES = {
    "more-work": Case(more_work, lambda r, run: slower_in(r, PHASES[run % len(PHASES)]), runs=10, needed=9),
    # A comment of another length each time, so that the two sides are not one and the same text.
    "identical": Case(lambda run: [planted.comment(7 * run)], lambda r, _: no_alarm(r), runs=20, needed=19),
    "slower-kernel": Case(
        lambda _: [planted.SLOWER_KERNEL],
        lambda r, _: slower_in(r, "forward", "backward") and names_correlation(r),
    ),
    "slower-reader": Case(lambda _: [planted.SLOWER_READER], lambda r, _: slower_in(r, "data_wait")),
    "stall": Case(lambda _: [planted.STALL], lambda r, _: slower_in(r, "optimizer")),
    "wrong-gradient": Case(
        lambda _: [planted.WRONG_GRADIENT],
        lambda r, _: str(r["numerics"]["first_tensor"]).startswith("correlation backward"),
    ),
    "moved-save": Case(
        lambda _: planted.SAVE_AFTER_THE_KERNEL, lambda r, _: r["verdict"] == "same" and unchanged(r)
    ),
    "busy-neighbour": Case(lambda _: [planted.comment()], lambda r, _: no_alarm(r)),
    "bisect": Case(more_work, lambda r, _: r["confirmed"] and r["culprit"]["subject"] == "planted"),
}


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


def run_case(repository: planted.PlantedRepository, name: str, run: int, stem: Path) -> None:
    edits = CASES[name].edits(run)
    repository.git("checkout", "--quiet", "--detach", repository.base)
    for number in range(1, 9) if name == "bisect" else [3]:
        is_planted = number == 3
        head = repository.commit(
            "planted" if is_planted else f"comment {number}",
            *(edits if is_planted else [planted.comment(number)]),
        )
    command = [
        sys.executable,
        "-m",
        "flowtrain",
        "bisect" if name == "bisect" else "compare",
        repository.base,
        head,
        *RECIPE,
    ]
    command += ["device=cpu", "--json", f"{stem}.json", "--html", f"{stem}.html"]
    with (
        busy_neighbour() if name == "busy-neighbour" else nullcontext(),
        stem.with_suffix(".txt").open("w") as log,
    ):
        started = time.monotonic()
        subprocess.run(command, cwd=repository.folder, stdout=log, stderr=log, check=False)
    if not stem.with_suffix(".json").exists():
        sys.exit(f"{name} failed; see {stem}.txt")
    stem.with_suffix(".seconds").write_text(f"{time.monotonic() - started:.1f}")


def summarize(name: str, stems: list[Path]) -> bool:
    case, reports = CASES[name], [json.loads(stem.with_suffix(".json").read_text()) for stem in stems]
    right = sum(case.is_right(report, run) for run, report in enumerate(reports))
    minutes = [float(stem.with_suffix(".seconds").read_text()) / 60 for stem in stems]
    timed = [report.get("confirmation") or report.get("ends") or report for report in reports]
    verdicts = [report["verdict"] for report in timed]
    is_met = right >= case.needed
    is_met &= name != "identical" or verdicts.count("same") >= 15
    is_met &= name != "more-work" or median(minutes) <= 5
    print(
        f"{'met   ' if is_met else 'MISSED'} {name}: {right} of {case.runs} right ({case.needed} needed); "
        f"{', '.join(f'{verdicts.count(v)} {v}' for v in dict.fromkeys(verdicts))}; "
        f"mean change {fmean(report['change']['mean'] for report in timed):+.1%}; "
        f"median {median(minutes):.1f} min, longest {max(minutes):.1f}",
        flush=True,
    )
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the reports")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        repository = planted.PlantedRepository(Path(scratch))
        for name in options.cases:
            stems = [options.folder.resolve() / f"{name}-{run + 1}" for run in range(CASES[name].runs)]
            for run, stem in enumerate(stems):
                if not stem.with_suffix(".seconds").exists():
                    run_case(repository, name, run, stem)
            met.append(summarize(name, stems))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
