"""Run trials under torch.profiler: first as they are, then with a range for each module."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flowtrain.compare.rounds import turns
from flowtrain.compare.trials import Trial
from flowtrain.profiling.operators import Operators, level_sizes, read_operators
from flowtrain.profiling.owners import read_functions, read_modules
from flowtrain.profiling.trace import Trace

PROFILED_STEPS = 10  # in each of the two passes
_SLOW_STEP_SECONDS = 1.5


@dataclass(frozen=True)
class Profile:
    operators: Operators
    functions: Operators  # the script's own autograd.Functions
    modules: Operators


def affordable_steps(step_seconds: float, steps_left: float, is_late: bool = False) -> int:
    """For each of the two passes."""
    wanted = 2 if is_late or step_seconds > _SLOW_STEP_SECONDS else PROFILED_STEPS
    return int(max(1, min(wanted, steps_left // 2)))


def profile_operators(
    trials: Sequence[Trial], steps: int, configs: Sequence[dict[str, Any]]
) -> list[tuple[Operators, Operators]]:
    """Each trial's operators and functions. A config of flowtrain's own gives them pyramid levels."""
    found = []
    for (trace, functions), config in zip(_traces(trials, steps, with_modules=False), configs, strict=True):
        levels = _levels(trace, config["augment"]["crop"]) if config else {}
        found.append((read_operators(trace, levels), read_functions(trace, functions)))
    return found


def profile_modules(trials: Sequence[Trial], steps: int) -> list[Operators]:
    """Their hooks stay, so nothing may be measured of these trials afterwards."""
    return [read_modules(trace) for trace, _ in _traces(trials, steps, with_modules=True)]


def _traces(trials: Sequence[Trial], steps: int, with_modules: bool) -> list[tuple[Trace, list[str]]]:
    for trial in trials:
        trial.ask("settle", steadies_heap=True)
        trial.ask("start_profile", with_modules=with_modules)
    for index in turns(steps, random.Random()) if len(trials) > 1 else [0] * steps:
        trials[index].take_steps(1)
    functions = [trial.ask("save_profile", path=trial.folder / "trace.json") for trial in trials]
    return [
        (Trace(trial.folder / "trace.json"), names) for trial, names in zip(trials, functions, strict=True)
    ]


def _levels(trace: Trace, crop: Sequence[int]) -> dict[tuple[int, ...], int]:
    """The smallest correlation is at the pyramid's coarsest level."""
    smallest = min((call["shape"][-2:] for call in read_operators(trace, {}).correlations), default=None)
    fits = (level for level in range(16) if [-(-side // 2**level) for side in crop] == smallest)
    return level_sizes(crop, next(fits, 0))
