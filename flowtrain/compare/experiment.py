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
from flowtrain.compare.rounds import WARMUP_STEPS, Round, time_epochs, time_steps
from flowtrain.compare.statistics import FEWEST_ROUNDS, LOOKS, MARGIN, Interval, decide, relative_change
from flowtrain.errors import FlowtrainError
from flowtrain.units import duration

USUAL_STEPS = 20  # a whole number of tenth steps, and of the default log_every
_SECONDS_A_SIDE = 3.6  # about what two processes take to start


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
        self, findings: Findings, is_settled: Callable[[Interval], bool] | None = None, briefly: bool = False
    ) -> list[Round]:
        """Rounds until the change is settled at a look, by default by any verdict, or the budget is spent."""
        settled = is_settled or (lambda change: decide(change, self.settings.margin) != "inconclusive")
        source = self._epoch_rounds(findings) if self.settings.whole_epochs else self._step_rounds(findings)
        rounds: list[Round] = []
        self._show("timing round 1")
        began = self.elapsed_seconds
        for done in source:
            rounds.append(done)
            if len(rounds) < FEWEST_ROUNDS:
                self._show(f"timing round {len(rounds) + 1}")
                continue
            change = relative_change([one.log_ratio for one in rounds])
            self._show(f"{len(rounds)} rounds: {change.as_percent()}")
            round_seconds = (self.elapsed_seconds - began) / len(rounds)
            if briefly or self._seconds_left() < round_seconds or (len(rounds) in LOOKS and settled(change)):
                break
        return rounds

    def _step_rounds(self, findings: Findings) -> Iterator[Round]:
        steps = self.settings.steps or choose_steps(findings.step_seconds, self._seconds_left())
        while True:
            yield time_steps(
                self._launcher, self.sides, self.settings.overrides, findings.dropped_batches, steps
            )

    def _epoch_rounds(self, findings: Findings) -> Iterator[Round]:
        steps = max(facts["steps_per_epoch"] for facts in findings.facts)
        needed = 2 * FEWEST_ROUNDS * steps * findings.step_seconds
        if needed > 2 * self.settings.budget_seconds:  # the estimate is from profiled steps, so it is high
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
        self._bar.n = min(self.elapsed_seconds, self.settings.budget_seconds)
        self._bar.set_description_str(activity)


def choose_steps(step_seconds: float, seconds_left: float) -> int:
    """Enough to outweigh a process's start, and few enough for eight rounds. Even, for ABBA."""
    wanted = USUAL_STEPS * min(5, math.ceil(_SECONDS_A_SIDE / (USUAL_STEPS * step_seconds)))
    affordable = int(seconds_left / (8 * 2 * step_seconds)) - WARMUP_STEPS
    unit = USUAL_STEPS if affordable >= USUAL_STEPS else 10 if affordable >= 10 else 2
    return max(2, min(wanted, affordable // unit * unit))


@contextmanager
def open_experiment(
    launcher: Launcher, repository: Repository, revisions: Sequence[Revision], settings: Settings
) -> Iterator[Experiment]:
    # Paths of one length, as even that can move things in memory.
    sides = [Side(name, found, launcher.scratch / name) for name, found in zip("AB", revisions, strict=True)]
    layout = "{desc} |{bar}| {elapsed} of at most " + tqdm.format_interval(settings.budget_seconds)
    is_terminal = sys.stderr.isatty()
    with tqdm(
        total=settings.budget_seconds,
        desc="copying the revisions",
        bar_format=layout if is_terminal else layout.replace(" |{bar}|", ",") + "\n",
        dynamic_ncols=is_terminal,
        leave=False,
    ) as bar:
        experiment = Experiment(launcher, sides, settings, bar)
        for side in sides:
            shutil.rmtree(side.checkout, ignore_errors=True)
            repository.export(side.revision, side.checkout)
        yield experiment
