"""The paired experiment between two revisions: inspect both, then time rounds until there is a verdict."""

import math
import os
import random
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn, TypeVar

from tqdm import tqdm

from flowtrain.compare.copies import Copy, changed_files
from flowtrain.compare.faults import FEWEST_STEPS
from flowtrain.compare.inspection import Findings, Inspection
from flowtrain.compare.processes import Scratch
from flowtrain.compare.programs import OwnTraining, Script
from flowtrain.compare.repository import WORKING_TREE, Project, Revision
from flowtrain.compare.rounds import Plan, Round, change_of, time_epochs, time_steps
from flowtrain.compare.sides import Settings, Side
from flowtrain.compare.statistics import CONFIDENCE, FEWEST_ROUNDS, LOOKS, Interval, decide
from flowtrain.compare.trials import Launcher, ScriptEndedError
from flowtrain.errors import FlowtrainError
from flowtrain.units import duration

USUAL_STEPS = 20  # a whole number of tenth steps, and of the default log_every
_SECONDS_A_SIDE = 4.0  # about what two processes take to start
_MOST_STEPS = 1000
_WARMUP_SECONDS, _FEWEST_WARMUP_STEPS, _MOST_WARMUP_STEPS = 0.2, 2, 50
# A turn must outweigh waking up. On a GPU it also ends with a wait, which breaks the host's lead.
_TURN_SECONDS = {"cpu": 0.02, "cuda": 0.25}
_CROWDED = 0.08  # of its time that a side waits for a core
_CODE = (".py", ".pyx", ".cu", ".cuh", ".cpp", ".h")
_Result = TypeVar("_Result")


class Experiment:
    """Made by `open_experiment`. The budget runs from then."""

    def __init__(self, program: Script, sides: Sequence[Side], bar: "tqdm[NoReturn]", started: float) -> None:
        self.program, self.sides, self.settings = program, sides, program.settings
        self.script_steps = math.inf  # after which the script is known to end
        self._bar, self._started = bar, started

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started

    @cached_property
    def changed_files(self) -> list[str]:
        for side in self.sides:
            side.copy.reset()
        return changed_files(*(side.copy for side in self.sides))

    def inspect(self, profile: bool = True) -> Findings:
        self.show("checking numerics and profiling" if profile else "checking numerics")
        deadline = self._started + self.settings.budget_seconds
        inspection = Inspection(self.program, self.sides, self.changed_files, deadline)
        return self.within_the_script(lambda: inspection.run(profile, self.script_steps))

    def time(
        self, findings: Findings, is_settled: Callable[[Interval], bool] | None = None, briefly: bool = False
    ) -> list[Round]:
        """Rounds until the change is settled at a look, by default by any verdict, or the budget is spent."""
        if findings.fault:
            raise findings.fault
        settled = is_settled or (lambda change: decide(change, self.settings.margin) != "inconclusive")
        source = self._epoch_rounds(findings) if self.settings.whole_epochs else self._step_rounds(findings)
        began = self.elapsed_seconds

        def has_time(done: int, change: Interval | None) -> bool:
            self.show(f"round {done}" + (f": {change.as_percent()}" if change else " is done"))
            return not briefly and self._seconds_left() > (self.elapsed_seconds - began) / done

        self.show("timing")
        return take_rounds(source, settled, has_time, self.settings.confidence)

    def within_the_script(self, attempt: Callable[[], _Result]) -> _Result:
        """If the script ends first, tries again, now that `script_steps` is known."""
        while True:
            try:
                return attempt()
            except ScriptEndedError as ended:
                if not FEWEST_STEPS <= ended.steps < self.script_steps:
                    raise
                self.script_steps = ended.steps

    def show(self, activity: str) -> None:
        if self._bar.disable:
            print(f"[{tqdm.format_interval(self.elapsed_seconds)}] {activity}", file=sys.stderr, flush=True)
        else:
            self._bar.n = min(self.elapsed_seconds, self.settings.budget_seconds)
            self._bar.set_description_str(activity)

    def _step_rounds(self, findings: Findings) -> Iterator[Round]:
        steps = self.settings.steps or choose_steps(findings.step_seconds, self._seconds_left())
        on_cpu, threads_sleep = findings.facts[0]["device"] == "cpu", False

        def attempt() -> Round:
            plan = plan_round(findings, steps, self.script_steps)
            return time_steps(self.program, self.sides, replace(plan, threads_sleep=threads_sleep))

        while True:
            done = self.within_the_script(attempt)
            # With too few cores, a thread spins while the one that it waits for cannot run. That is chance.
            if (
                on_cpu
                and not threads_sleep
                and done.queued_share > _CROWDED
                and "OMP_WAIT_POLICY" not in os.environ
            ):
                threads_sleep = True
            else:
                yield done

    def _epoch_rounds(self, findings: Findings) -> Iterator[Round]:
        lengths = [facts["steps_per_epoch"] for facts in findings.facts]
        needed = 2 * FEWEST_ROUNDS * max(lengths) * findings.step_seconds
        # The estimate is from the first steps, so it is high. A few minutes too many are not worth refusing.
        if needed > 2 * max(self.settings.budget_seconds, 120):
            raise FlowtrainError(
                f"--epochs: {FEWEST_ROUNDS} rounds of {max(lengths)} steps a side would take about "
                f"{duration(needed)}; shorten the epoch with train.steps_per_epoch=N, or raise --budget"
            )
        assert isinstance(self.program, OwnTraining)
        while True:
            for first in random.Random().sample((0, 1), 2):
                yield time_epochs(self.program, self.sides, lengths, first)

    def _seconds_left(self) -> float:
        return self.settings.budget_seconds - self.elapsed_seconds


def take_rounds(
    source: Iterator[Round],
    is_settled: Callable[[Interval], bool],
    has_time: Callable[[int, Interval | None], bool],
    confidence: float = CONFIDENCE,
) -> list[Round]:
    """`has_time` is told of each round, and of the change so far."""
    rounds: list[Round] = []
    for done in source:
        rounds.append(done)
        change = change_of(rounds, confidence) if len(rounds) >= FEWEST_ROUNDS else None
        goes_on = has_time(len(rounds), change)
        is_a_look = len(rounds) in LOOKS or confidence < CONFIDENCE
        if change and (not goes_on or (is_a_look and is_settled(change))):
            break
    return rounds


def choose_steps(step_seconds: float, seconds_left: float) -> int:
    """Enough to outweigh a process's start, and few enough for eight rounds. Even, for ABBA."""
    wanted = min(_MOST_STEPS, USUAL_STEPS * math.ceil(_SECONDS_A_SIDE / (USUAL_STEPS * step_seconds)))
    affordable = int(seconds_left / (8 * 2 * step_seconds)) - _FEWEST_WARMUP_STEPS - 1
    affordable = max(affordable, int(_SECONDS_A_SIDE / step_seconds))  # fewer would save little
    unit = USUAL_STEPS if affordable >= USUAL_STEPS else 10 if affordable >= 10 else 2
    return max(2, min(wanted, affordable // unit * unit))


def warmup_steps(step_seconds: float, script_steps: float) -> int:
    wanted = min(_MOST_WARMUP_STEPS, _WARMUP_SECONDS / step_seconds, script_steps / 10)
    return max(_FEWEST_WARMUP_STEPS, int(wanted))


def plan_round(findings: Findings, steps: int, script_steps: float) -> Plan:
    """Of `steps` timed steps a side, or as many as the script has."""
    warmup = warmup_steps(findings.step_seconds, script_steps)
    steps = int(min(steps, script_steps - 1 - warmup))
    wanted = _TURN_SECONDS[findings.facts[0]["device"].partition(":")[0]] / findings.step_seconds
    length = max([1, *(n for n in range(1, steps // 4 + 1) if steps % n == 0 and n < wanted + 1)])
    return Plan(warmup, steps // length, length, findings.announced_phases)


@contextmanager
def open_launcher(settings: Settings) -> Iterator[Launcher]:
    with Scratch() as scratch:
        yield Launcher(scratch, settings.timeout_seconds)


@contextmanager
def open_experiment(
    launcher: Launcher, project: Project, revisions: Sequence[Revision], settings: Settings
) -> Iterator[Experiment]:
    """Of two revisions, or of one that is only to be timed."""
    started, sides = time.monotonic(), []
    shutil.rmtree(launcher.folder / "tensors", ignore_errors=True)  # an earlier experiment's
    for place, revision in enumerate(revisions):
        # Paths of one length, as even that can move things in memory.
        name, loose = "AB"[place], _loose_files(project, revision, revisions, settings)
        copy = Copy(project, revision, launcher.folder / name, loose, settings.links)
        own = settings.arguments[place], settings.pythons[place]
        sides.append(Side(name if len(revisions) > 1 else "", revision, copy, *own))
    with tqdm(
        total=settings.budget_seconds,
        bar_format="{desc} |{bar}| {elapsed} of at most " + tqdm.format_interval(settings.budget_seconds),
        dynamic_ncols=True,
        leave=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        program = (Script if settings.command else OwnTraining)(launcher, settings)
        program.prepare(sides)
        yield Experiment(program, sides, bar, started)


def _loose_files(
    project: Project, revision: Revision, revisions: Sequence[Revision], settings: Settings
) -> list[str]:
    """Untracked files go to both sides, but new code is a part of the working tree's change."""
    if revision == WORKING_TREE or WORKING_TREE not in revisions:
        return project.untracked()
    named = {Path(word).name for word in settings.command}
    return [name for name in project.untracked() if not name.endswith(_CODE) or Path(name).name in named]
