"""One round of timing: two new processes that take turns."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from flowtrain.compare.processes import Launcher, Side, settle
from flowtrain.profiling.phases import SET_APART

WARMUP_STEPS = 2


@dataclass(frozen=True)
class Samples:
    """One process's timed steps, or its one epoch."""

    seconds: list[float]
    cpu_seconds: list[float]
    phase_seconds: dict[str, list[float]]
    peak_memory_bytes: int
    peak_device_memory_bytes: int | None


@dataclass(frozen=True)
class Round:
    order: str  # of the turns, such as "ABBABAAB"
    a: Samples
    b: Samples

    @property
    def log_ratio(self) -> float:
        """Of sums, as an epoch is a sum: a median would miss a stall on every tenth step."""
        return math.log(sum(self.b.seconds) / sum(self.a.seconds))


def worse_view(rounds: list[Round]) -> list[Round]:
    """The rounds, or the same without their reading if that makes B look slower.

    For a recipe with loader workers, which hide the reading: counting it would water a slower kernel down.
    """

    def without_reading(samples: Samples) -> Samples:
        pairs = zip(samples.seconds, samples.phase_seconds["data_wait"], strict=True)
        return replace(samples, seconds=[whole - reading for whole, reading in pairs])

    hidden = [Round(one.order, without_reading(one.a), without_reading(one.b)) for one in rounds]
    return max(rounds, hidden, key=lambda view: sum(one.log_ratio for one in view))


def turns(steps: int, chance: random.Random) -> Iterator[int]:
    """Indices of the sides, `steps` of each, in blocks of ABBA or BAAB, which cancel a steady drift."""
    for step in range(steps):
        if step % 2 == 0:
            first = chance.randrange(2)
        yield from (first, 1 - first) if step % 2 == 0 else (1 - first, first)


def time_steps(
    launcher: Launcher, sides: Sequence[Side], overrides: list[str], dropped: int, steps: int
) -> Round:
    """After `dropped` batches and the warm-up."""
    chance = random.Random()
    job = {"kind": "steps", "overrides": overrides, "steps": dropped + WARMUP_STEPS + steps}
    with ExitStack() as stack:
        trials = {n: stack.enter_context(launcher.trial(sides[n], job)) for n in chance.sample((0, 1), 2)}
        for trial in trials.values():
            trial.receive()
        settle(list(trials.values()), dropped)
        for index in turns(WARMUP_STEPS, chance):
            trials[index].step()
        for trial in trials.values():
            trial.ask("usage")  # starts the GPU's peak again, without the warm-up's autotuning
        order = list(turns(steps, chance))
        timed: tuple[list[Any], list[Any]] = [], []
        for index in order:
            timed[index].append(trials[index].step())
        a, b = (_samples(timed[index], trials[index].ask("usage")) for index in (0, 1))
    return Round("".join("AB"[index] for index in order), a, b)


def time_epochs(launcher: Launcher, sides: Sequence[Side], overrides: list[str], first: int) -> Round:
    """Each side's first epoch, as its own loop records it, less the warm-up."""
    found = {}
    for index in (first, 1 - first):
        with launcher.trial(
            sides[index], {"kind": "epoch", "overrides": overrides, "warmup": WARMUP_STEPS}
        ) as trial:
            record = trial.receive()
        phases = {name: time for name, time in record["phase_seconds"].items() if name not in SET_APART}
        found[index] = _samples(
            [{**record, "seconds": sum(phases.values()), "phase_seconds": phases}], record
        )
    return Round("BA" if first else "AB", found[0], found[1])


def _samples(timed: list[dict[str, Any]], usage: dict[str, Any]) -> Samples:
    phases = {name: [turn["phase_seconds"][name] for turn in timed] for name in timed[0]["phase_seconds"]}
    return Samples(
        seconds=[turn["seconds"] for turn in timed],
        cpu_seconds=[turn["cpu_seconds"] for turn in timed],
        phase_seconds={name: seconds for name, seconds in phases.items() if any(seconds)},
        peak_memory_bytes=usage["peak_memory_bytes"] + usage["worker_memory_bytes"],
        peak_device_memory_bytes=usage["peak_device_memory_bytes"],
    )
