"""Where does one command's time go? The fields of `Timing` are the JSON report's."""

from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np

from flowtrain.compare.analysis.attribution import Profile
from flowtrain.compare.analysis.samples import Samples, Step, samples_of
from flowtrain.compare.measuring.harness import Harness, open_harness
from flowtrain.compare.measuring.profiles import affordable_steps, take_profiles
from flowtrain.compare.measuring.rounds import warmup_steps
from flowtrain.compare.processes.faults import FEWEST_STEPS
from flowtrain.compare.processes.launcher import Launcher
from flowtrain.compare.processes.watched import ScriptEndedError
from flowtrain.compare.project.repository import WORKING_TREE, Project
from flowtrain.compare.project.sides import Settings
from flowtrain.profiling.operators import OUTSIDE, Operators

_USUAL_STEPS = 500
_FIRST_TIMED_STEP = 4
_TURN_SECONDS = 1.0  # a GPU is waited for at each turn's end
_LEAST_STALL_FRACTION, _LEAST_STALL_SECONDS = 0.5, 0.01  # the fraction is of a usual step


@dataclass(frozen=True)
class Stall:
    step: int
    seconds: float
    phase: str  # the one that holds most of the excess


@dataclass(frozen=True)
class MeanCost:
    """What an operator, function or module costs in a mean step."""

    name: str
    phase: str
    calls: float  # of operators
    allocated_bytes: float
    seconds: float  # on the GPU, if there is one


@dataclass(frozen=True)
class Timing:
    step_seconds: dict[str, float]  # mean, p50, p90, p99 and max
    phase_seconds: dict[str, float]  # of a mean step
    stalls: list[Stall]
    operators: list[MeanCost]  # the slowest first, as in the next two
    functions: list[MeanCost]
    modules: list[MeanCost]
    first_step: int  # the number of the first that was timed
    samples: Samples
    facts: dict[str, Any]
    protected_files: list[str]
    new_files: list[str]
    settings: Settings

    @staticmethod
    def by_pass(costs: list[MeanCost]) -> list[tuple[str, list[float]]]:
        """Each name with its forward and backward seconds, the slowest first."""
        seconds: dict[str, list[float]] = {}
        for one in costs:
            seconds.setdefault(one.name, [0.0, 0.0])[one.phase == "backward"] += one.seconds
        return sorted(seconds.items(), key=lambda item: -sum(item[1]))


def time_command(project: Project, settings: Settings) -> Timing:
    with (
        Launcher(settings.timeout_seconds) as launcher,
        open_harness(launcher, project, [WORKING_TREE], settings) as harness,
    ):
        samples, facts, announced = _time(harness)
        harness.show("profiling")
        profile = harness.within_the_script(lambda: _profile(harness, median(samples.seconds), announced))
        percentiles = {f"p{rank}": float(np.percentile(samples.seconds, rank)) for rank in (50, 90, 99)}
        return Timing(
            step_seconds={"mean": fmean(samples.seconds), **percentiles, "max": max(samples.seconds)},
            phase_seconds={name: fmean(seconds) for name, seconds in samples.phase_seconds.items()},
            stalls=find_stalls(samples),
            operators=_ranked(profile.operators),
            functions=_ranked(profile.functions),
            modules=_ranked(profile.modules),
            first_step=_FIRST_TIMED_STEP,
            samples=samples,
            facts=facts,
            protected_files=launcher.protected_files(),
            new_files=launcher.new_files(),
            settings=settings,
        )


def find_stalls(samples: Samples) -> list[Stall]:
    """A busy machine slows all phases a little, so a stall is a step in which one phase stands out."""
    usual = {name: median(seconds) for name, seconds in samples.phase_seconds.items()}
    least = max(_LEAST_STALL_FRACTION * median(samples.seconds), _LEAST_STALL_SECONDS)
    stalls = []
    for place, seconds in enumerate(samples.seconds):
        excess = {name: samples.phase_seconds[name][place] - time for name, time in usual.items()}
        phase = max(excess, key=excess.__getitem__)
        if excess[phase] > max(least, usual[phase]):
            stalls.append(Stall(_FIRST_TIMED_STEP + place, seconds, phase))
    return stalls


def _time(harness: Harness) -> tuple[Samples, dict[str, Any], bool]:
    """Returns the timed steps, the facts, and whether the script names its own phases."""
    [side], wanted = harness.sides, harness.settings.steps or _USUAL_STEPS
    harness.show("waiting for the first step")
    with harness.program.start(side, None, keeps_heap=False) as process:
        process.wait_for_the_first_step()
        announced = process.ask("describe")["announces_phases"]
        process.ask("settle", steadies_heap=False, announced_phases=announced)
        step_seconds = min(step["seconds"] for step in process.take_steps(_FIRST_TIMED_STEP - 2))
        seen, memory = process.ask("describe"), process.peak_memory()  # in case the script ends
        harness.show("timing")
        steps: list[Step] = []
        try:
            while len(steps) < wanted:
                steps += process.take_steps(
                    max(1, min(wanted - len(steps), int(_TURN_SECONDS / step_seconds)))
                )
                is_late = sum(step["seconds"] for step in steps) > harness.settings.budget_seconds
                if is_late and len(steps) >= FEWEST_STEPS:
                    break
            seen, memory = process.ask("describe"), process.peak_memory()
        except ScriptEndedError as ended:
            if ended.steps < FEWEST_STEPS:
                raise
            harness.script_steps = ended.steps
            steps += ended.last_turn
    return samples_of(steps, memory), harness.program.facts(side, seen), announced


def _profile(harness: Harness, step_seconds: float, announced: bool) -> Profile:
    with harness.program.start(harness.sides[0], None) as process:
        process.wait_for_the_first_step()
        process.take_steps(warmup_steps(step_seconds, harness.script_steps))
        steps = affordable_steps(step_seconds, harness.script_steps - process.steps_done)
        return take_profiles([process], steps, [{}], announced)[0]


def _ranked(profile: Operators) -> list[MeanCost]:
    found, on_device = [], profile.on_device
    for place, cost in profile.costs.items():
        seconds = cost.device_seconds if on_device and place.operator != OUTSIDE else cost.host_seconds
        each = cost.calls / profile.steps, cost.allocated_bytes / profile.steps
        found.append(MeanCost(place.operator, place.phase, *each, fmean(seconds)))
    return sorted(found, key=lambda one: -one.seconds)
