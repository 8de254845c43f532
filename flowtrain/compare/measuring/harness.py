"""The harness that measures two sides: it inspects both, then times rounds until there is a verdict."""

import math
import os
import random
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn, TypeVar

from tqdm import tqdm

from flowtrain.compare.analysis.samples import Round, take_rounds
from flowtrain.compare.analysis.statistics import FEWEST_ROUNDS, Interval, decide
from flowtrain.compare.measuring.inspection import Inspection, Inspector
from flowtrain.compare.measuring.rounds import choose_steps, plan_round, time_epochs, time_steps
from flowtrain.compare.processes.faults import FEWEST_STEPS
from flowtrain.compare.processes.launcher import Launcher
from flowtrain.compare.processes.programs import OwnTraining, Script
from flowtrain.compare.processes.watched import ScriptEndedError
from flowtrain.compare.project.copies import Copy, changed_files
from flowtrain.compare.project.repository import WORKING_TREE, Project, Revision
from flowtrain.compare.project.sides import Settings, Side
from flowtrain.errors import FlowtrainError
from flowtrain.units import duration

_CROWDED = 0.08  # the fraction of its time that a side may wait for a core
_CODE = (".py", ".pyx", ".cu", ".cuh", ".cpp", ".h")
_Result = TypeVar("_Result")


@dataclass
class Harness:
    program: Script
    sides: Sequence[Side]
    settings: Settings
    bar: "tqdm[NoReturn]"
    started: float  # when the budget began, by time.monotonic
    script_steps: float = math.inf  # the number after which the script is known to end

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.started

    @cached_property
    def changed_files(self) -> list[str]:
        return changed_files(*(side.copy for side in self.sides))

    def inspect(self, profile: bool = True) -> Inspection:
        self.show("checking numerics and profiling" if profile else "checking numerics")
        deadline = self.started + self.settings.budget_seconds
        inspector = Inspector(self.program, self.sides, self.changed_files, deadline)
        return self.within_the_script(lambda: inspector.run(profile, self.script_steps))

    def time(
        self, found: Inspection, is_settled: Callable[[Interval], bool] | None = None, briefly: bool = False
    ) -> list[Round]:
        """Takes rounds until the change is settled, by default by any verdict, or the budget is spent."""
        if found.fault:
            raise found.fault
        settled = is_settled or (lambda change: decide(change, self.settings.margin) != "inconclusive")
        source = self._epoch_rounds(found) if self.settings.whole_epochs else self._step_rounds(found)
        began = self.elapsed_seconds

        def has_time(done: int, change: Interval | None) -> bool:
            self.show(f"round {done}" + (f": {change.as_percent()}" if change else " is done"))
            seconds_a_round = (self.elapsed_seconds - began) / done
            return not briefly and self.elapsed_seconds + seconds_a_round < self.settings.budget_seconds

        self.show("timing")
        return take_rounds(source, settled, has_time, self.settings.confidence)

    def within_the_script(self, attempt: Callable[[], _Result]) -> _Result:
        """If the script ends before the attempt does, notes its length and tries again with fewer steps."""
        while True:
            try:
                return attempt()
            except ScriptEndedError as ended:
                if not FEWEST_STEPS <= ended.steps < self.script_steps:
                    raise
                self.script_steps = ended.steps

    def show(self, activity: str) -> None:
        if self.bar.disable:
            print(f"[{tqdm.format_interval(self.elapsed_seconds)}] {activity}", file=sys.stderr, flush=True)
        else:
            self.bar.n = min(self.elapsed_seconds, self.settings.budget_seconds)
            self.bar.set_description_str(activity)

    def _step_rounds(self, found: Inspection) -> Iterator[Round]:
        seconds_left, device = self.settings.budget_seconds - self.elapsed_seconds, found.facts[0]["device"]
        steps = self.settings.steps or choose_steps(found.step_seconds, seconds_left)
        may_sleep, threads_sleep = device == "cpu" and "OMP_WAIT_POLICY" not in os.environ, False

        def attempt() -> Round:
            plan = plan_round(found.step_seconds, device, steps, self.script_steps)
            return time_steps(self.program, self.sides, plan, found.announced_phases, threads_sleep)

        while True:
            done = self.within_the_script(attempt)
            # With too few cores, a thread spins while the one that it waits for cannot run. That is noise.
            if may_sleep and not threads_sleep and done.queued_share > _CROWDED:
                threads_sleep = True
            else:
                yield done

    def _epoch_rounds(self, found: Inspection) -> Iterator[Round]:
        lengths = [facts["steps_per_epoch"] for facts in found.facts]
        needed = 2 * FEWEST_ROUNDS * max(lengths) * found.step_seconds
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


@contextmanager
def open_harness(
    launcher: Launcher, project: Project, revisions: Sequence[Revision], settings: Settings
) -> Iterator[Harness]:
    """Makes a side of each revision. There are two, or one that is only to be timed."""
    started, sides, budget = time.monotonic(), [], settings.budget_seconds
    shutil.rmtree(launcher.folder / "tensors", ignore_errors=True)  # an earlier harness may have left some
    for place, revision in enumerate(revisions):
        name, untracked = "AB"[place], project.untracked()
        if revision != WORKING_TREE and WORKING_TREE in revisions:  # new code is the working tree's change
            named = {Path(word).name for word in settings.command}
            untracked = [one for one in untracked if not one.endswith(_CODE) or Path(one).name in named]
        # The copies' paths have one length, since even that can move things in memory.
        copy = Copy(project, revision, launcher.folder / name, untracked, settings.links)
        own = settings.arguments[place], settings.pythons[place]
        sides.append(Side(name if len(revisions) > 1 else "", revision, copy, *own))
    layout = "{desc} |{bar}| {elapsed} of at most " + tqdm.format_interval(budget)
    with tqdm(total=budget, bar_format=layout, dynamic_ncols=True, leave=False, disable=None) as bar:
        program = Script(launcher, settings) if settings.command else OwnTraining(launcher, settings, sides)
        yield Harness(program, sides, settings, bar, started)
