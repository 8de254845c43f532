"""Where does one command's time go? The fields of `Timing` are the JSON report's."""

from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np

from flowtrain.compare.experiment import Experiment, open_experiment, open_launcher, warmup_steps
from flowtrain.compare.faults import FEWEST_STEPS
from flowtrain.compare.profiles import Profile, affordable_steps, profile_modules, profile_operators
from flowtrain.compare.repository import WORKING_TREE, Project
from flowtrain.compare.rounds import Samples, samples_of
from flowtrain.compare.sides import Settings
from flowtrain.compare.trials import ScriptEndedError, Step, Trial
from flowtrain.profiling.operators import OUTSIDE, Operators

_USUAL_STEPS = 500
_FIRST_TIMED_STEP = 4
_TURN_SECONDS = 1.0  # a GPU is waited for at each turn's end
_LEAST_STALL_SHARE, _LEAST_STALL_SECONDS = 0.5, 0.01  # the share is of a usual step


@dataclass(frozen=True)
class Stall:
    step: int
    seconds: float
    phase: str  # that holds most of the excess


@dataclass(frozen=True)
class Spent:
    """By an operator, function or module, in a mean step."""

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
    operators: list[Spent]  # the slowest first, as in the next two
    functions: list[Spent]
    modules: list[Spent]
    first_step: int  # the number of the first that was timed
    samples: Samples
    facts: dict[str, Any]
    protected_files: list[str]
    new_files: list[str]
    settings: Settings

    @staticmethod
    def by_pass(costs: list[Spent]) -> list[tuple[str, list[float]]]:
        """Each name with its forward and backward seconds, the slowest first."""
        seconds: dict[str, list[float]] = {}
        for one in costs:
            seconds.setdefault(one.name, [0.0, 0.0])[one.phase == "backward"] += one.seconds
        return sorted(seconds.items(), key=lambda item: -sum(item[1]))


def time_command(project: Project, settings: Settings) -> Timing:
    with (
        open_launcher(settings) as launcher,
        open_experiment(launcher, project, [WORKING_TREE], settings) as experiment,
    ):
        samples, facts, announced = _time(experiment)
        experiment.show("profiling")
        profile = experiment.within_the_script(
            lambda: _profile(experiment, median(samples.seconds), announced)
        )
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
    """By phase: a busy machine slows them all a little, but a validation or a late batch slows only one."""
    usual = {name: median(seconds) for name, seconds in samples.phase_seconds.items()}
    least = max(_LEAST_STALL_SHARE * median(samples.seconds), _LEAST_STALL_SECONDS)
    stalls = []
    for place, seconds in enumerate(samples.seconds):
        excess = {name: samples.phase_seconds[name][place] - time for name, time in usual.items()}
        phase = max(excess, key=excess.__getitem__)
        if excess[phase] > max(least, usual[phase]):
            stalls.append(Stall(_FIRST_TIMED_STEP + place, seconds, phase))
    return stalls


def _time(experiment: Experiment) -> tuple[Samples, dict[str, Any], bool]:
    """The steps, the facts, and whether the script names its own phases."""
    experiment.show("waiting for the first step")
    with experiment.program.start(experiment.sides[0], None, keeps_heap=False) as trial:
        trial.wait_for_the_first_step()
        if announced := trial.ask("describe")["announces_phases"]:
            trial.ask("take_announcements")
        trial.ask("settle", steadies_heap=False)
        step_seconds = min(step["seconds"] for step in trial.take_steps(_FIRST_TIMED_STEP - 2))
        facts, usage = experiment.program.facts(trial, trial.ask("describe")), trial.usage()
        experiment.show("timing")
        steps: list[Step] = []
        try:
            _take_steps(trial, experiment, step_seconds, steps)
            facts, usage = experiment.program.facts(trial, trial.ask("describe")), trial.usage()
        except ScriptEndedError as ended:
            if ended.steps < FEWEST_STEPS:
                raise
            experiment.script_steps = ended.steps
            steps += ended.last_turn
    return samples_of(steps, usage), facts, announced


def _take_steps(trial: Trial, experiment: Experiment, step_seconds: float, steps: list[Step]) -> None:
    """Adds them to `steps`, which then holds them even if the script ends."""
    settings = experiment.settings
    wanted = settings.steps or _USUAL_STEPS
    while len(steps) < wanted:
        steps += trial.take_steps(max(1, min(wanted - len(steps), int(_TURN_SECONDS / step_seconds))))
        is_late = sum(step["seconds"] for step in steps) > settings.budget_seconds
        if is_late and len(steps) >= FEWEST_STEPS:
            break


def _profile(experiment: Experiment, step_seconds: float, announced: bool) -> Profile:
    with experiment.program.start(experiment.sides[0], None, announced_phases=announced) as trial:
        trial.wait_for_the_first_step()
        trial.take_steps(warmup_steps(step_seconds, experiment.script_steps))
        steps = affordable_steps(step_seconds, experiment.script_steps - trial.steps_done)
        [(operators, functions)] = profile_operators([trial], steps, [{}])
        return Profile(operators, functions, *profile_modules([trial], steps))


def _ranked(profile: Operators) -> list[Spent]:
    found, on_device = [], profile.on_device
    for place, cost in profile.costs.items():
        seconds = cost.device_seconds if on_device and place.operator != OUTSIDE else cost.host_seconds
        each = cost.calls / profile.steps, cost.allocated_bytes / profile.steps
        found.append(Spent(place.operator, place.phase, *each, fmean(seconds)))
    return sorted(found, key=lambda one: -one.seconds)
