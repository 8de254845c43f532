"""How often are `compare`, `bisect` and `history` right? Runs them on planted commits, with their defaults.

The commits are in three scripts that know nothing of flowtrain; one needs `pip install lightning`. It takes
about three hours on two cores, which must be otherwise idle. Results are kept in the folder, so a stopped
calibration goes on where it was. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

from lib import calibration as plant
from lib import watching_cost
from lib.planted_commits import Edit, PlantedRepository

Report = dict[str, Any]
AN_HOUR_IN_THIRTY = 30 / 29 - 1


@dataclass(frozen=True)
class Case:
    commits: Callable[[str, int], list[list[Edit]]]  # for this script, in the run with this number
    is_right: Callable[[Report, str], bool]
    runs: int
    needed: int
    command: str = "compare"
    minutes: float = 10  # a run that takes longer is not right
    median_minutes: float = 20
    disturbance: Callable[[Path], AbstractContextManager[None]] = lambda _: nullcontext()
    options: tuple[str, ...] = ()


def identical(_script: str, run: int) -> list[list[Edit]]:
    return [[plant.harmless(run + 1)]]


def slower_by(fraction: float) -> Callable[[str, int], list[list[Edit]]]:
    return lambda script, run: [[plant.more_work(script, fraction), plant.harmless(run + 1)]]


def one_among_eight(script: str, run: int) -> list[list[Edit]]:
    slower = plant.more_work(script, AN_HOUR_IN_THIRTY)
    return [[slower if place == (2 + 3 * run) % 8 else plant.harmless(place + 1)] for place in range(8)]


def rise_and_fall(script: str, _run: int) -> list[list[Edit]]:
    name, plain, slower = plant.more_work(script, 0.06)
    planted = {3: (name, plain, slower), 8: (name, slower, plain)}
    return [[planted.get(place, plant.harmless(place + 1))] for place in range(12)]


def verdict_is(verdict: str) -> Callable[[Report, str], bool]:
    return lambda report, _: report["verdict"] == verdict and report["numerics"]["verdict"] == "bit-identical"


def names_the_module(report: Report, script: str) -> bool:
    return (report["numerics"]["verdict"], report["numerics"]["module"]) == (
        "different",
        plant.PLACES[script][1],
    )


def finds_both(report: Report, _script: str) -> bool:
    return [(one["subject"], one["verdict"]) for one in report["changes"]] == [
        ("planted", "slower"),
        ("planted", "faster"),
    ]


def lists_torch(report: Report, _script: str) -> bool:
    return "torch" in [one["key"] for one in report["packages"]] and report["numerics"]["tensors"] > 0


CASES = {
    "identical": Case(identical, verdict_is("same"), 20, 17, minutes=5),
    "3.4%": Case(slower_by(AN_HOUR_IN_THIRTY), verdict_is("slower"), 10, 9, median_minutes=3),
    "2%": Case(slower_by(0.02), verdict_is("slower"), 10, 8, minutes=5),
    "wrong-gradient": Case(lambda script, _: [plant.wrong_gradient(script)], names_the_module, 3, 3),
    "frozen-round": Case(
        slower_by(AN_HOUR_IN_THIRTY), verdict_is("slower"), 1, 1, disturbance=plant.one_frozen_round
    ),
    "busy-10%": Case(slower_by(0.1), verdict_is("slower"), 1, 1, disturbance=plant.busy_neighbour),
    "busy-identical": Case(
        identical,
        lambda report, _: report["verdict"] in ("same", "inconclusive"),
        1,
        1,
        minutes=11,
        disturbance=plant.busy_neighbour,
    ),
    "bisect": Case(
        one_among_eight,
        lambda report, _: report["confirmed"] and report["culprit"]["subject"] == "planted",
        5,
        5,
        "bisect",
        minutes=20,
    ),
    "history": Case(rise_and_fall, finds_both, 1, 1, "history", minutes=20),
    "two-torches": Case(identical, lists_torch, 1, 1, minutes=11),
}
WATCHING, USUAL_STEP_SECONDS = "watching", 0.05


def script_of(run: int) -> str:
    return plant.SCRIPTS[run % len(plant.SCRIPTS)]


def run_case(case: Case, run: int, stem: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        repository = PlantedRepository(Path(folder), {"train.py": plant.source(script_of(run))})
        for edits in case.commits(script_of(run), run):
            repository.commit(
                "planted" if any("NOTE_" not in edit[2] for edit in edits) else "harmless", *edits
            )
        ends = [f"{repository.base}..HEAD"] if case.command == "history" else [repository.base, "HEAD"]
        command = [sys.executable, "-m", "flowtrain", case.command, *ends, *case.options]
        command += ["--json", f"{stem}.json", "--html", f"{stem}.html", "--", sys.executable, "train.py"]
        with Path(f"{stem}.txt").open("w") as log, case.disturbance(Path(log.name)):
            started = time.monotonic()
            environment = os.environ | {"FLOWTRAIN_CACHE": f"{folder}/.git/cache"}
            subprocess.run(command, cwd=folder, stdout=log, stderr=log, env=environment, check=False)
    if not Path(f"{stem}.json").exists():
        sys.exit(f"it failed; see {stem}.txt")
    Path(f"{stem}.seconds").write_text(f"{time.monotonic() - started:.1f}")


def summarize(name: str, stems: list[Path]) -> bool:
    case, reports = CASES[name], [json.loads(Path(f"{stem}.json").read_text()) for stem in stems]
    minutes = [float(Path(f"{stem}.seconds").read_text()) / 60 for stem in stems]
    right = sum(
        case.is_right(one, script_of(run)) and minutes[run] <= case.minutes for run, one in enumerate(reports)
    )
    timed = [
        one
        for report in reports
        for one in report.get("changes", [report.get("confirmation") or report.get("ends") or report])
    ]
    verdicts = [one["verdict"] for one in timed]
    is_met = len(stems) == case.runs and right >= case.needed and median(minutes) <= case.median_minutes
    is_met &= name != "identical" or verdicts.count("slower") + verdicts.count("faster") <= 1
    changes = [abs(one["change"]["mean"]) for one in timed] or [0.0]
    print(
        f"{'met   ' if is_met else 'MISSED'} {name}: {right} of {len(stems)} right "
        f"({case.needed} of {case.runs} needed); "
        f"{', '.join(f'{verdicts.count(v)} {v}' for v in dict.fromkeys(verdicts))}; "
        f"mean size {fmean(changes):.1%}; median {median(minutes):.1f} min, longest {max(minutes):.1f}",
        flush=True,
    )
    return is_met


def summarize_watching(file: Path) -> bool:
    if not file.exists():
        file.write_text(json.dumps({script: watching_cost.step_seconds(script) for script in plant.SCRIPTS}))
    met = []
    for script, (alone, watched) in json.loads(file.read_text()).items():
        fraction = (watched - alone) / USUAL_STEP_SECONDS
        met.append(fraction < 0.01)
        print(
            f"{'met   ' if met[-1] else 'MISSED'} watching {script}: {1000 * alone:.2f} ms a step becomes "
            f"{1000 * watched:.2f}, which adds {fraction:.2%} to a step of 50 ms (under 1% needed)",
            flush=True,
        )
    return all(met)


def main() -> int:
    names = [*CASES, WATCHING]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the reports")
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=names,
        default=names,
        metavar="CASE",
        help=", ".join(names).replace("%", "%%"),
    )
    parser.add_argument("--other-python", type=Path, help="for two-torches: a Python with another torch")
    parser.add_argument("--runs", type=int, help="stop each case after this many, which meets no target")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    met = []
    for name in options.cases:
        if name == WATCHING:
            met.append(summarize_watching(options.folder / "watching.json"))
            continue
        if name == "two-torches":
            if not options.other_python:
                print("MISSED two-torches: not run, since it needs --other-python")
                met.append(False)
                continue
            CASES[name] = replace(CASES[name], options=("--python-a", str(options.other_python.absolute())))
        stems = [options.folder.resolve() / f"{name}-{run + 1}" for run in range(CASES[name].runs)][
            : options.runs
        ]
        for run, stem in enumerate(stems):
            if not Path(f"{stem}.seconds").exists():
                run_case(CASES[name], run, stem)
        met.append(summarize(name, stems))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
