"""The paired experiment between two revisions: inspect both, then time rounds until there is a verdict."""

import math
import random
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

from tqdm import tqdm

from flowtrain.compare.inspection import Findings, SetsEnvironmentError, inspect
from flowtrain.compare.processes import Launcher, Side
from flowtrain.compare.repository import Repository, Revision
from flowtrain.compare.rounds import WARMUP_STEPS, Round, time_epochs, time_steps, worse_view
from flowtrain.compare.statistics import FEWEST_ROUNDS, LOOKS, MARGIN, Interval, decide, relative_change
from flowtrain.errors import FlowtrainError
from flowtrain.units import duration

USUAL_STEPS = 20  # a whole number of tenth steps, and of the default log_every
_SECONDS_A_SIDE = 3.6  # about what two processes take to start
Estimator = Callable[[Sequence[float]], Interval]  # from the rounds' log ratios


@dataclass(frozen=True)
class Settings:
    overrides: list[str] = field(default_factory=list)
    whole_epochs: bool = False
    budget_seconds: float = 600
    margin: float = MARGIN
    steps: int | None = None  # a side, in a round; None chooses by the step's length
    timeout_seconds: float = 120


class Experiment:
    """Made by `open_experiment`. The budget runs from then."""

    def __init__(
        self, launcher: Launcher, sides: Sequence[Side], settings: Settings, bar: "tqdm[NoReturn]"
    ) -> None:
        self.sides, self.settings = sides, settings
        self._launcher, self._bar = launcher, bar
        self._started = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started

    def inspect(self, profile: bool = True) -> Findings:
        self._show("compiling, checking numerics and profiling" if profile else "checking numerics")
        try:
            return inspect(self._launcher, self.sides, self.settings.overrides, profile)
        except SetsEnvironmentError:
            self._launcher.stop_preloading()
            return inspect(self._launcher, self.sides, self.settings.overrides, profile)

    def time(
        self,
        findings: Findings,
        is_settled: Callable[[Interval], bool] | None = None,
        briefly: bool = False,
        estimate: Estimator = relative_change,
    ) -> list[Round]:
        """Rounds until the change is settled at a look, by default by any verdict, or the budget is spent."""
        settled = is_settled or (lambda change: decide(change, self.settings.margin) != "inconclusive")
        source = self._epoch_rounds(findings) if self.settings.whole_epochs else self._step_rounds(findings)
        began = self.elapsed_seconds

        def has_time(done: int, change: Interval | None) -> bool:
            self._show(f"round {done}" + (f": {change.as_percent()}" if change else " is done"))
            return not briefly and self._seconds_left() > (self.elapsed_seconds - began) / done

        self._show("timing")
        return take_rounds(source, settled, has_time, self._view(findings), estimate)

    def _view(self, findings: Findings) -> Callable[[list[Round]], list[Round]]:
        return worse_view if findings.has_workers and not self.settings.whole_epochs else list

    def _step_rounds(self, findings: Findings) -> Iterator[Round]:
        steps = self.settings.steps or choose_steps(findings.step_seconds, self._seconds_left())
        while True:
            yield time_steps(
                self._launcher, self.sides, self.settings.overrides, findings.dropped_batches, steps
            )

    def _epoch_rounds(self, findings: Findings) -> Iterator[Round]:
        steps = max(facts["steps_per_epoch"] for facts in findings.facts)
        needed = 2 * FEWEST_ROUNDS * steps * findings.step_seconds
        # The estimate is from profiled steps, so it is high. A few minutes too many are not worth refusing.
        if needed > 2 * max(self.settings.budget_seconds, 120):
            raise FlowtrainError(
                f"--epochs: {FEWEST_ROUNDS} rounds of {steps} steps a side would take about "
                f"{duration(needed)}; shorten the epoch with train.steps_per_epoch=N, or raise --budget"
            )
        while True:
            for first in random.Random().sample((0, 1), 2):
                yield time_epochs(self._launcher, self.sides, self.settings.overrides, first)

    def _seconds_left(self) -> float:
        return self.settings.budget_seconds - self.elapsed_seconds

    def _show(self, activity: str) -> None:
        if self._bar.disable:
            print(f"[{tqdm.format_interval(self.elapsed_seconds)}] {activity}", file=sys.stderr, flush=True)
        else:
            self._bar.n = min(self.elapsed_seconds, self.settings.budget_seconds)
            self._bar.set_description_str(activity)


def take_rounds(
    source: Iterator[Round],
    is_settled: Callable[[Interval], bool],
    has_time: Callable[[int, Interval | None], bool],
    view: Callable[[list[Round]], list[Round]] = list,
    estimate: Estimator = relative_change,
) -> list[Round]:
    """`has_time` is told of each round, and of the change so far. `view` picks what is judged."""
    rounds: list[Round] = []
    for done in source:
        rounds.append(done)
        change = estimate([one.log_ratio for one in view(rounds)]) if len(rounds) >= FEWEST_ROUNDS else None
        goes_on = has_time(len(rounds), change)
        if change and (not goes_on or (len(rounds) in LOOKS and is_settled(change))):
            break
    return view(rounds)


def choose_steps(step_seconds: float, seconds_left: float) -> int:
    """Enough to outweigh a process's start, and few enough for eight rounds. Even, for ABBA."""
    wanted = USUAL_STEPS * min(5, math.ceil(_SECONDS_A_SIDE / (USUAL_STEPS * step_seconds)))
    affordable = int(seconds_left / (8 * 2 * step_seconds)) - WARMUP_STEPS
    affordable = max(affordable, int(_SECONDS_A_SIDE / step_seconds))  # fewer would save little
    unit = USUAL_STEPS if affordable >= USUAL_STEPS else 10 if affordable >= 10 else 2
    return max(2, min(wanted, affordable // unit * unit))


@contextmanager
def open_experiment(
    launcher: Launcher, repository: Repository, revisions: Sequence[Revision], settings: Settings
) -> Iterator[Experiment]:
    # Paths of one length, as even that can move things in memory.
    sides = [Side(name, found, launcher.scratch / name) for name, found in zip("AB", revisions, strict=True)]
    with tqdm(
        total=settings.budget_seconds,
        bar_format="{desc} |{bar}| {elapsed} of at most " + tqdm.format_interval(settings.budget_seconds),
        dynamic_ncols=True,
        leave=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        experiment = Experiment(launcher, sides, settings, bar)
        for side in sides:
            shutil.rmtree(side.checkout, ignore_errors=True)
            repository.export(side.revision, side.checkout)
        yield experiment
