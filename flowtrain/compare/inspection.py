"""The untimed part of a comparison: what each side is, what it computes, and which operators it calls."""

import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from flowtrain.compare import sources
from flowtrain.compare.environments import packages
from flowtrain.compare.numerics import Numerics, compare_tensors, locate
from flowtrain.compare.profiles import (
    PROFILED_STEPS,
    Profile,
    affordable_steps,
    profile_modules,
    profile_operators,
)
from flowtrain.compare.programs import OwnTraining, Script
from flowtrain.compare.rounds import any_core, turns
from flowtrain.compare.sides import Side, SideError
from flowtrain.compare.tensors import Tensors
from flowtrain.compare.trials import CommandError, Trial

_PLAIN_STEPS = 5  # between the recorded and the profiled ones, to learn a step's length
_MOST_RECORDED_STEPS = 40
_MOST_STEPS = _MOST_RECORDED_STEPS + _PLAIN_STEPS + 2 * PROFILED_STEPS


@dataclass(frozen=True)
class Findings:
    numerics: Numerics
    facts: Sequence[dict[str, Any]] = ()  # each side's device, config, packages and files used
    profiles: Sequence[Profile] = ()  # A's and B's, or none
    step_seconds: float = 0.0  # roughly, of the slower side
    announced_phases: bool = False  # do both sides name their own phases, as flowtrain's train does?
    fault: SideError | None = None  # if B cannot go on with its results. Only the numerics are then known


@dataclass
class Inspection:
    program: Script
    sides: Sequence[Side]
    changed_files: Sequence[str]
    deadline: float  # of the budget, by time.monotonic
    _records: Sequence[Path] = ()  # of both sides, once they are whole

    def run(self, profile: bool, script_steps: float) -> Findings:
        """`script_steps` is the number after which the script is known to end."""
        is_own = isinstance(self.program, OwnTraining)
        try:
            with self._recorded(self.sides, trace_calls=is_own, core=any_core()) as (trials, records):
                self._records = records
                for trial in trials:
                    trial.ask("stop_watching_calls")
                step_seconds = _step_seconds(trials, script_steps - trials[0].steps_done)
                seen = [trial.ask("describe") for trial in trials]
                facts = [self._facts(trial, one, is_own) for trial, one in zip(trials, seen, strict=True)]
                digests = trials[0].ask("batches"), trials[1].ask("batches")
                announced = all(one["announces_phases"] for one in seen)
                for trial in trials if announced else []:
                    trial.ask("take_announcements")
                steps_left, is_late = script_steps - trials[0].steps_done, time.monotonic() > self.deadline
                steps = affordable_steps(step_seconds, steps_left, is_late) if profile else 0
                profiles, calls = _profile(trials, steps, facts)
        except CommandError as error:
            return self._after_a_fault(error)
        nudged = partial(self._nudged, records[0], calls, facts[0])
        numerics = compare_tensors(self._tensors(records[0]), self._tensors(records[1]), nudged, digests)
        if profile and numerics.from_same_inputs == "different":
            numerics = self._located(numerics)
        return Findings(numerics, facts, profiles, step_seconds, announced)

    def _after_a_fault(self, error: CommandError) -> Findings:
        """A wrong result often ends a run a few steps later, and is then the better explanation."""
        if self._records and error.side.name == "B":
            a, b = map(self._tensors, self._records)
            numerics = compare_tensors(a, b, partial(self._nudged, self._records[0], [], {}))
            if numerics.from_same_inputs == "different":
                return Findings(numerics, fault=error)
        raise error

    def _facts(self, trial: Trial, seen: dict[str, Any], is_own: bool) -> dict[str, Any]:
        sources.check_python(trial.side, trial.greeting["prefix"])
        sources.check_sources(trial.side, seen, self.changed_files)
        installed = [
            one for one in seen["path"] if not Path(one).is_relative_to(self.program.launcher.folder)
        ]
        return self.program.facts(trial, seen) | {
            "files_used": sources.files_used(trial.side, seen, by_calls=is_own),
            "path": installed,
            "packages": packages(installed),
            "arguments": trial.greeting["arguments"][1:],
        }

    def _nudged(self, reference: Path, calls: list[dict[str, Any]], facts: dict[str, Any]) -> Tensors:
        with self._recorded(self.sides[:1], reference, nudge=True) as ([trial], [records]):
            _probe(trial, calls, facts)
        return self._tensors(records)

    def _located(self, numerics: Numerics) -> Numerics:
        try:
            with self._recorded(self.sides, inside_modules=True) as (_, records):
                return locate(numerics, *map(self._tensors, records))
        except SideError:  # a script may not bear hooks on its modules, and the verdict stands without them
            return numerics

    @contextmanager
    def _recorded(
        self, sides: Sequence[Side], reference: Path | None = None, **job: Any
    ) -> Iterator[tuple[list[Trial], list[Path]]]:
        """Trials whose recorded steps are done, and their records. The second goes on from the first's."""
        records = [Path(tempfile.mkdtemp(dir=self.program.launcher.folder)) for _ in sides]
        with ExitStack() as stack:
            trials = [
                stack.enter_context(
                    self.program.start(side, _MOST_STEPS, records=own, reference=given, **job)
                )
                for side, own, given in zip(sides, records, [reference, records[0]], strict=False)
            ]
            for trial in trials:
                trial.wait_for_the_first_step()
                while trial.is_recording:
                    trial.take_steps(1)
            yield trials, records

    def _tensors(self, records: Path) -> Tensors:
        return Tensors(records, self.program.launcher.folder / "tensors")


def _step_seconds(trials: Sequence[Trial], steps_left: float) -> float:
    seconds: tuple[list[float], list[float]] = [], []
    for index in turns(int(max(1, min(_PLAIN_STEPS, steps_left // 3))), random.Random()):
        seconds[index].append(trials[index].take_steps(1)[0]["seconds"])
        if len(seconds[0]) == len(seconds[1]) >= 2 and min(seconds[0]) > 1:  # each costs too much
            break
    return max(map(median, seconds))


def _profile(
    trials: Sequence[Trial], steps: int, facts: Sequence[dict[str, Any]]
) -> tuple[list[Profile], list[dict[str, Any]]]:
    """Also probes flowtrain's own correlation, and returns its calls. Finding those takes one step."""
    configs = [one["config"] for one in facts]
    if not (steps or configs[0]):
        return [], []
    costs = profile_operators(trials, steps or 1, configs)
    calls = costs[0][0].correlations if configs[0] else []
    for trial, known in zip(trials, facts, strict=True):
        _probe(trial, calls, known)
    modules = profile_modules(trials, steps) if steps else []
    return [Profile(*found, one) for found, one in zip(costs, modules, strict=False)], calls


def _probe(trial: Trial, calls: list[dict[str, Any]], facts: dict[str, Any]) -> None:
    if calls:
        trial.ask("probe_correlation", calls=calls, backend=facts["config"]["backend"])
