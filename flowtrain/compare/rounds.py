"""One round of timing: two new processes that take turns."""

import json
import math
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowtrain.compare.programs import OwnTraining, Script
from flowtrain.compare.sides import Side
from flowtrain.compare.spikes import FEWEST_STEPS, even_out
from flowtrain.compare.statistics import CONFIDENCE, Interval, disturbed, relative_change
from flowtrain.compare.trials import ScriptEndedError, Step
from flowtrain.profiling.phases import PHASES, SET_APART

_PARTS = 10
_LOOSER = 0.09  # 90% beside 99%


@dataclass(frozen=True)
class Plan:
    """Of a round, for each side. The first step comes before these, and is never timed."""

    warmup_steps: int
    turns: int
    steps_a_turn: int
    announced_phases: bool
    threads_sleep: bool = False  # when idle, where they would spin

    @property
    def steps(self) -> int:
        return 1 + self.warmup_steps + self.turns * self.steps_a_turn


@dataclass(frozen=True)
class Samples:
    """One process's timed steps, or its one epoch."""

    seconds: list[float]
    cpu_seconds: list[float]
    phase_seconds: dict[str, list[float]]
    peak_memory_bytes: int
    peak_device_memory_bytes: int | None

    def stretched_to(self, seconds: Sequence[float]) -> "Samples":
        factors = np.divide(seconds, self.seconds)

        def stretch(values: list[float]) -> list[float]:
            return list((factors * values).tolist())

        phases = {name: stretch(values) for name, values in self.phase_seconds.items()}
        whole, cpu = stretch(self.seconds), stretch(self.cpu_seconds)
        return replace(self, seconds=whole, cpu_seconds=cpu, phase_seconds=phases)


@dataclass(frozen=True)
class Round:
    order: str  # of the turns, such as "ABBABAAB"
    a: Samples
    b: Samples
    first_step: int = 1  # the number of the first that was timed
    queued_share: float = 0.0  # of its time that the less hindered side waited behind other programs
    threads_slept: bool = False

    @property
    def log_ratio(self) -> float:
        """Of sums, as an epoch is a sum: a median would miss a stall on every tenth step."""
        return math.log(sum(self.b.seconds) / sum(self.a.seconds))

    @property
    def parts(self) -> list[float]:
        """What each of up to ten stretches of whole ABBA blocks adds to the ratio."""
        gaps = (np.array(self.b.seconds) - self.a.seconds) / sum(self.a.seconds)
        blocks = np.array_split(gaps, max(1, len(self.order) // 4))
        return [
            float(one.sum())
            for one in np.array_split([block.sum() for block in blocks], min(_PARTS, len(blocks)))
        ]


def without_spikes(rounds: Sequence[Round]) -> list[Round]:
    """A disturbed round stays as it is, since it will be left out whole."""
    found, left_out = list(rounds), disturbed([one.log_ratio for one in rounds])
    calm = {place: one for place, one in enumerate(rounds) if place not in left_out}
    lengths = {len(one.a.seconds) for one in calm.values()}
    if len(lengths) == 1 and min(lengths) >= FEWEST_STEPS:
        seconds = np.array([(one.a.seconds, one.b.seconds) for one in calm.values()])
        for (place, one), a, b in zip(calm.items(), *even_out(seconds[:, 0], seconds[:, 1]), strict=True):
            found[place] = replace(one, a=one.a.stretched_to(a), b=one.b.stretched_to(b))
    return found


def change_of(rounds: Sequence[Round], confidence: float = CONFIDENCE) -> Interval:
    """Stalls at random steps can pass for spikes, so it also holds a looser interval of the plain times."""

    def interval(some: Sequence[Round], level: float) -> Interval:
        return relative_change([one.log_ratio for one in some], [one.parts for one in some], level)

    even = interval(evened := without_spikes(rounds), confidence)
    plain = even if evened == rounds else interval(rounds, confidence - _LOOSER)
    return Interval(even.mean, min(even.low, plain.low), max(even.high, plain.high))


def turns(count: int, chance: random.Random) -> Iterator[int]:
    """Indices of the sides, `count` of each, in blocks of ABBA or BAAB, which cancel a steady drift."""
    for turn in range(count):
        if turn % 2 == 0:
            first = chance.randrange(2)
        yield from (first, 1 - first) if turn % 2 == 0 else (1 - first, first)


def any_core() -> int:
    return random.Random().choice(sorted(os.sched_getaffinity(0)))


def time_steps(program: Script, sides: Sequence[Side], plan: Plan) -> Round:
    chance = random.Random()
    variables = {"PYTHONHASHSEED": str(chance.randrange(2**32))}
    variables |= {"OMP_WAIT_POLICY": "PASSIVE"} if plan.threads_sleep else {}
    job = {"announced_phases": plan.announced_phases, "variables": variables, "core": any_core()}
    with ExitStack() as stack:
        trials = {
            n: stack.enter_context(program.start(sides[n], plan.steps, **job))
            for n in chance.sample((0, 1), 2)
        }
        for trial in trials.values():
            trial.wait_for_the_first_step()
        for index in turns(plan.warmup_steps - 1, chance):
            trials[index].take_steps(1)
        for trial in trials.values():
            trial.ask("settle", steadies_heap=True)
        for trial in trials.values():
            trial.take_steps(1)
            trial.queued_seconds = 0.0
        helped = [trials[index].helpers_cpu_seconds() for index in (0, 1)]
        order = list(turns(plan.turns, chance))
        timed: tuple[list[Step], list[Step]] = [], []
        for index in order:
            timed[index].extend(trials[index].take_steps(plan.steps_a_turn))
        a, b = (samples_of(timed[index], trials[index].usage()) for index in (0, 1))
        # A wait behind the script's own workers is a part of its real runs too.
        waits = [trials[n].queued_seconds - (trials[n].helpers_cpu_seconds() - helped[n]) for n in (0, 1)]
    queued = max(0.0, min(waits[0] / sum(a.seconds), waits[1] / sum(b.seconds)))
    return Round(
        "".join("AB"[index] for index in order), a, b, plan.warmup_steps + 2, queued, plan.threads_sleep
    )


def time_epochs(program: OwnTraining, sides: Sequence[Side], lengths: Sequence[int], first: int) -> Round:
    """Each side's first epoch of so many steps, as its own run records it, less the warm-up."""
    found = {}
    for index in (first, 1 - first):
        with program.start(sides[index], None) as trial:
            trial.wait_for_the_first_step()
            with suppress(ScriptEndedError):  # if the run has only one epoch
                trial.take_steps(lengths[index])  # into the next, so that this one's record is written
            lines = (program.run_dir(sides[index]) / "epochs.jsonl").read_text().splitlines()
        record = json.loads(lines[0])
        phases = {name: time for name, time in record["phase_seconds"].items() if name not in SET_APART}
        record["peak_memory_bytes"] += record["worker_memory_bytes"]
        found[index] = samples_of(
            [{**record, "seconds": sum(phases.values()), "phase_seconds": phases}], record
        )
    return Round("BA" if first else "AB", found[0], found[1])


def samples_of(steps: list[Step], usage: dict[str, Any]) -> Samples:
    names = dict.fromkeys([*PHASES, *(name for step in steps for name in step["phase_seconds"])])
    phases = {name: [step["phase_seconds"].get(name, 0.0) for step in steps] for name in names}
    return Samples(
        seconds=[step["seconds"] for step in steps],
        cpu_seconds=[step["cpu_seconds"] for step in steps],
        phase_seconds={name: seconds for name, seconds in phases.items() if any(seconds)},
        peak_memory_bytes=usage["peak_memory_bytes"],
        peak_device_memory_bytes=usage["peak_device_memory_bytes"],
    )
