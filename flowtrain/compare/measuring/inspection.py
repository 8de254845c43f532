"""The untimed part of a comparison: what each side is, what it computes, and which operators it calls."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from flowtrain.compare.analysis.attribution import Profile
from flowtrain.compare.analysis.differences import packages
from flowtrain.compare.analysis.numerics import Numerics, compare_tensors, locate
from flowtrain.compare.analysis.tensors import Recording
from flowtrain.compare.measuring.profiles import PROFILED_STEPS, affordable_steps, take_profiles
from flowtrain.compare.measuring.rounds import any_core, turns
from flowtrain.compare.processes.programs import OwnTraining, Script
from flowtrain.compare.processes.watched import CommandError, WatchedProcess
from flowtrain.compare.project import sources
from flowtrain.compare.project.sides import Side, SideError

_PLAIN_STEPS = 5  # between the recorded and the profiled ones, to learn a step's length
_MOST_RECORDED_STEPS = 40
_MOST_STEPS = _MOST_RECORDED_STEPS + _PLAIN_STEPS + 2 * PROFILED_STEPS + 1


@dataclass(frozen=True)
class Inspection:
    numerics: Numerics
    facts: Sequence[dict[str, Any]] = ()  # each side's device, config, packages and files used
    profiles: Sequence[Profile] = ()  # A's and B's, or none
    step_seconds: float = 0.0  # a rough figure, from the slower side
    announced_phases: bool = False  # whether both sides name their own phases, as flowtrain's train does
    fault: SideError | None = None  # if B cannot go on with its results. Only the numerics are then known


@dataclass
class Inspector:
    program: Script
    sides: Sequence[Side]
    changed_files: Sequence[str]
    deadline: float  # the end of the budget, by time.monotonic
    _folders: Sequence[Path] = ()  # that hold A's and B's recordings, once both are whole

    def run(self, profile: bool, script_steps: float) -> Inspection:
        """`script_steps` is the number after which the script is known to end."""
        is_own, profiles = isinstance(self.program, OwnTraining), []
        try:
            with self._record(self.sides, trace_calls=is_own, core=any_core()) as (processes, self._folders):
                step_seconds = _step_seconds(processes, script_steps - processes[0].steps_done)
                seen = [process.ask("describe") for process in processes]
                facts = [self._facts(side, one, is_own) for side, one in zip(self.sides, seen, strict=True)]
                announced = all(one["announces_phases"] for one in seen)
                if profile or is_own:  # one profiled step shows the shapes of flowtrain's correlations
                    left, is_late = script_steps - processes[0].steps_done, time.monotonic() > self.deadline
                    steps = affordable_steps(step_seconds, left, is_late) if profile else 1
                    configs = [one["config"] for one in facts]
                    profiles = take_profiles(processes, steps, configs, announced, with_modules=profile)
                calls = profiles[0].operators.correlations if is_own else []
                for process, known in zip(processes, facts, strict=True):
                    _probe_correlation(process, calls, known)
        except CommandError as error:
            # A wrong result often ends a run a few steps later, and is then the better explanation.
            if self._folders and error.side.name == "B":
                a, b = self._read(self._folders)
                numerics = compare_tensors(a, b, partial(self._perturbed, [], {}))
                if numerics.from_same_inputs == "different":
                    return Inspection(numerics, fault=error)
            raise
        a, b = self._read(self._folders)
        digests = seen[0]["batches"], seen[1]["batches"]
        numerics = compare_tensors(a, b, partial(self._perturbed, calls, facts[0]), digests)
        if profile and numerics.from_same_inputs == "different":
            # A script may not bear hooks on its modules, and the verdict stands without them.
            with suppress(SideError), self._record(self.sides, inside_modules=True) as (_, folders):
                numerics = locate(numerics, *self._read(folders))
        return Inspection(numerics, facts, profiles if profile else [], step_seconds, announced)

    def _facts(self, side: Side, seen: dict[str, Any], is_own: bool) -> dict[str, Any]:
        sources.check_python(side, seen["prefix"])
        sources.check_sources(side, seen, self.changed_files)
        path = [one for one in seen["path"] if not Path(one).is_relative_to(self.program.launcher.folder)]
        return self.program.facts(side, seen) | {
            "files_used": sources.files_used(side, seen, by_calls=is_own),
            "path": path,
            "packages": packages(path),
            "arguments": seen["arguments"],
        }

    def _perturbed(self, calls: list[dict[str, Any]], facts: dict[str, Any]) -> Recording:
        """Records A once more, with its weights off by a rounding error."""
        with self._record(self.sides[:1], self._folders[0], perturbs=True) as ([process], folders):
            _probe_correlation(process, calls, facts)
        return self._read(folders)[0]

    @contextmanager
    def _record(
        self, sides: Sequence[Side], reference: Path | None = None, **job: Any
    ) -> Iterator[tuple[list[WatchedProcess], list[Path]]]:
        """Yields the processes once their recorded steps are done, and the folders of their recordings."""
        folders = [Path(tempfile.mkdtemp(dir=self.program.launcher.folder)) for _ in sides]
        with ExitStack() as stack:
            processes = []
            for side, folder in zip(sides, folders, strict=True):
                started = self.program.start(side, _MOST_STEPS, recording=folder, reference=reference, **job)
                processes.append(stack.enter_context(started))
                reference = folder  # B goes on from A's weights and gradients
            for process in processes:
                process.wait_for_the_first_step()
                while process.is_recording:
                    process.take_steps(1)
            yield processes, folders

    def _read(self, folders: Sequence[Path]) -> list[Recording]:
        return [Recording(folder, self.program.launcher.folder / "tensors") for folder in folders]


def _step_seconds(processes: Sequence[WatchedProcess], steps_left: float) -> float:
    seconds: tuple[list[float], list[float]] = [], []
    for index in turns(int(max(1, min(_PLAIN_STEPS, steps_left // 3)))):
        seconds[index].append(processes[index].take_steps(1)[0]["seconds"])
        if len(seconds[0]) == len(seconds[1]) >= 2 and min(seconds[0]) > 1:  # more would cost too much
            break
    return max(map(median, seconds))


def _probe_correlation(process: WatchedProcess, calls: list[dict[str, Any]], facts: dict[str, Any]) -> None:
    if calls:
        process.ask("probe_correlation", calls=calls, backend=facts["config"]["backend"])
