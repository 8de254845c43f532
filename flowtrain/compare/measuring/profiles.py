"""Take steps under torch.profiler: first as they are, then again with a range around each module."""

from collections.abc import Sequence
from typing import Any

from flowtrain.compare.analysis.attribution import Profile
from flowtrain.compare.measuring.rounds import turns
from flowtrain.compare.processes.watched import WatchedProcess
from flowtrain.profiling.operators import level_sizes, read_operators
from flowtrain.profiling.owners import read_functions, read_modules
from flowtrain.profiling.trace import Trace

PROFILED_STEPS = 10  # in each of the two profiles
_SLOW_STEP_SECONDS = 1.5


def affordable_steps(step_seconds: float, steps_left: float, is_late: bool = False) -> int:
    wanted = 2 if is_late or step_seconds > _SLOW_STEP_SECONDS else PROFILED_STEPS
    return int(max(1, min(wanted, (steps_left - 1) // 2)))


def take_profiles(
    processes: Sequence[WatchedProcess],
    steps: int,
    configs: Sequence[dict[str, Any]],
    announced_phases: bool,
    with_modules: bool = True,
) -> list[Profile]:
    """A config of flowtrain's own gives the operators their pyramid levels.

    The hooks on the modules stay, so nothing may be timed in these processes afterwards.
    """
    found = []
    for (trace, functions), config in zip(_traces(processes, steps, announced_phases), configs, strict=True):
        levels = _levels(trace, config["augment"]["crop"]) if config else {}
        found.append(Profile(read_operators(trace, levels), read_functions(trace, functions)))
    if with_modules:
        # A profile stops inside the optimizer's own range. If that range ended under the next profile, torch
        # would write to the first one's freed memory, so one step runs with no profiler.
        for process in processes:
            process.take_steps(1)
        traces = _traces(processes, steps, announced_phases, with_modules=True)
        for profile, (trace, _) in zip(found, traces, strict=True):
            profile.modules = read_modules(trace)
    return found


def _traces(
    processes: Sequence[WatchedProcess], steps: int, announced_phases: bool, with_modules: bool = False
) -> list[tuple[Trace, list[str]]]:
    """Each process's trace, and the names of its own autograd.Functions."""
    for process in processes:
        process.ask("settle", steadies_heap=True, announced_phases=announced_phases)
        process.ask("start_profile", with_modules=with_modules)
    for index in turns(steps) if len(processes) > 1 else [0] * steps:
        processes[index].take_steps(1)
    paths = [process.folder / "trace.json" for process in processes]
    names = [process.ask("save_profile", path=path) for process, path in zip(processes, paths, strict=True)]
    return list(zip(map(Trace, paths), names, strict=True))


def _levels(trace: Trace, crop: Sequence[int]) -> dict[tuple[int, ...], int]:
    """The smallest correlation is at the pyramid's coarsest level."""
    smallest = min((call["shape"][-2:] for call in read_operators(trace, {}).correlations), default=None)
    fits = (level for level in range(16) if [-(-side // 2**level) for side in crop] == smallest)
    return level_sizes(crop, next(fits, 0))
