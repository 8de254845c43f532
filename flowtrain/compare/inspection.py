"""The untimed part of a comparison: what each side is, what it computes, and which operators it calls."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from flowtrain.compare.numerics import Numerics, compare_tensors
from flowtrain.compare.processes import Launcher, Side, Trial, settle
from flowtrain.compare.rounds import turns
from flowtrain.profiling.operators import Operators, level_sizes, read_operators

# The second step shows the optimizer's memory, and gradients that pass through weights begun at zero.
_RECORDED_STEPS = 2
_PROFILED_STEPS = 10
_SLOW_STEP_SECONDS = 1.5
_MOST_DROPPED, _DROPPING_SECONDS = 32, 10


@dataclass(frozen=True)
class Findings:
    facts: tuple[dict[str, Any], dict[str, Any]]  # each side's run.json, config and the files that it used
    numerics: Numerics
    operators: tuple[Operators, Operators]
    step_seconds: float  # roughly, of the slower side
    dropped_batches: int  # how many a trial can afford to read before its first timed step

    @property
    def has_workers(self) -> bool:
        """Does the recipe leave its reading to loader processes?"""
        chosen = ((side["config"]["train"]["workers"], side["device"]) for side in self.facts)
        return any(device != "cpu" if workers is None else workers for workers, device in chosen)


def inspect(
    launcher: Launcher, sides: Sequence[Side], overrides: list[str], profile: bool = True
) -> Findings:
    """Without `profile`, one step is profiled, which is enough to find the correlation's shapes."""
    paths = [launcher.scratch / f"tensors-{name}.npz" for name in ("a", "b", "nudged")]
    with _recorded(launcher, sides[0], overrides, None) as (a, facts_a, step_a):
        a.ask("save_tensors", path=paths[0], correlations=[])
        with _recorded(launcher, sides[1], overrides, paths[0]) as (b, facts_b, step_b):
            if launcher.preloads and (facts_a["sets_environment"] or facts_b["sets_environment"]):
                raise SetsEnvironmentError
            is_slow = max(step_a["seconds"], step_b["seconds"]) > _SLOW_STEP_SECONDS
            reading_seconds = max(step["phase_seconds"]["data_wait"] for step in (step_a, step_b))
            dropped = min(_MOST_DROPPED, int(_DROPPING_SECONDS / max(reading_seconds, 1e-3)))
            settle([a, b], dropped)
            steps = 1 if not profile else 2 if is_slow else _PROFILED_STEPS
            operators, seconds = _profile([a, b], [facts_a, facts_b], steps, launcher.scratch)
            correlations = operators[0].correlations
            a.ask("save_tensors", path=paths[0], correlations=correlations)
            misfit = b.ask("save_tensors", path=paths[1], correlations=correlations)
            hashes = a.ask("hashes"), b.ask("hashes")

    def nudged() -> Path:
        with _recorded(launcher, sides[0], overrides, paths[0], nudge=True) as (trial, _, _):
            trial.ask("save_tensors", path=paths[2], correlations=correlations)
        return paths[2]

    numerics = compare_tensors(paths[0], paths[1], nudged, misfit, hashes)
    return Findings((facts_a, facts_b), numerics, (operators[0], operators[1]), seconds, dropped)


class SetsEnvironmentError(Exception):
    """A side sets variables on import, which a torch that is loaded already would not see."""


@contextmanager
def _recorded(
    launcher: Launcher, side: Side, overrides: list[str], reference: Path | None, nudge: bool = False
) -> Iterator[tuple[Trial, dict[str, Any], dict[str, Any]]]:
    """A trial whose recorded steps are done, its facts, and the last step's times."""
    job = {
        "kind": "inspection",
        "overrides": overrides,
        "steps": _RECORDED_STEPS + _MOST_DROPPED + 2 * _PROFILED_STEPS,
        "recorded_steps": _RECORDED_STEPS,
        "reference": reference,
        "nudge": nudge,
    }
    with launcher.trial(side, job) as trial:
        facts = trial.receive()
        times = [trial.step() for _ in range(_RECORDED_STEPS)]
        facts["files_used"] = trial.ask("files_used")
        yield trial, facts, times[-1]


def _profile(
    trials: list[Trial], facts: list[dict[str, Any]], steps: int, folder: Path
) -> tuple[list[Operators], float]:
    chance = random.Random()
    for index in turns(steps // 5, chance):
        trials[index].step()
    for trial in trials:
        trial.ask("start_profile")
    seconds: tuple[list[float], list[float]] = [], []
    for index in turns(steps, chance):
        seconds[index].append(trials[index].step()["seconds"])
    operators = []
    for trial, known in zip(trials, facts, strict=True):
        coarsest = max(trial.ask("save_profile", path=folder / "trace.json"))
        sizes = level_sizes(known["config"]["augment"]["crop"], coarsest)
        operators.append(read_operators(folder / "trace.json", sizes))
    return operators, max(map(median, seconds))
