"""The times that rounds measure, the change that they show, and when there have been enough of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowtrain.compare.analysis.statistics import (
    CONFIDENCE,
    FEWEST_ROUNDS,
    LOOKS,
    MARGIN,
    Interval,
    disturbed,
    relative_change,
)
from flowtrain.profiling.phases import PHASES

Step = dict[str, Any]  # its seconds, cpu_seconds and phase_seconds
_Seconds = NDArray[np.float64]  # by round and step
_PARTS = 10
_LOOSER = 0.09  # takes a confidence of 99% to 90%
_FEWEST_STEPS = 10  # that a round needs to show its usual ratio
_SPREAD_IN_GAPS = 1.48  # a normal distribution's standard deviation, over its median absolute deviation
_LIMIT = 1.35  # in spreads. This is Huber's value, which costs 5% of the precision if there is no spike
_RECURRING = 3  # in spreads, divided by the root of the number of rounds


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
        phases = {name: (factors * values).tolist() for name, values in self.phase_seconds.items()}
        whole, cpu = (factors * self.seconds).tolist(), (factors * self.cpu_seconds).tolist()
        return replace(self, seconds=whole, cpu_seconds=cpu, phase_seconds=phases)


@dataclass(frozen=True)
class Round:
    order: str  # of the turns, such as "ABBABAAB"
    a: Samples
    b: Samples
    first_step: int = 1  # the number of the first timed step
    queued_share: float = 0.0  # the fraction of its time that the less hindered side waited for a core
    threads_slept: bool = False

    @property
    def log_ratio(self) -> float:
        """It compares sums, as an epoch is a sum. A median would miss a stall on every tenth step."""
        return math.log(sum(self.b.seconds) / sum(self.a.seconds))

    @cached_property
    def parts(self) -> list[float]:
        """What each of up to ten stretches of whole ABBA blocks adds to the ratio."""
        gaps = (np.array(self.b.seconds) - self.a.seconds) / sum(self.a.seconds)
        blocks = [block.sum() for block in np.array_split(gaps, max(1, len(self.order) // 4))]
        return [float(part.sum()) for part in np.array_split(blocks, min(_PARTS, len(blocks)))]


def samples_of(steps: list[Step], memory: dict[str, Any]) -> Samples:
    names = dict.fromkeys([*PHASES, *(name for step in steps for name in step["phase_seconds"])])
    phases = {name: [step["phase_seconds"].get(name, 0.0) for step in steps] for name in names}
    return Samples(
        seconds=[step["seconds"] for step in steps],
        cpu_seconds=[step["cpu_seconds"] for step in steps],
        phase_seconds={name: seconds for name, seconds in phases.items() if any(seconds)},
        peak_memory_bytes=memory["peak_memory_bytes"],
        peak_device_memory_bytes=memory["peak_device_memory_bytes"],
    )


def take_rounds(
    source: Iterator[Round],
    is_settled: Callable[[Interval], bool],
    has_time: Callable[[int, Interval | None], bool],
    confidence: float,
) -> list[Round]:
    """Stops if the change is settled at one of the LOOKS, or if `has_time`, asked each round, says no."""
    rounds: list[Round] = []
    for done in source:
        rounds.append(done)
        change = change_of(rounds, confidence) if len(rounds) >= FEWEST_ROUNDS else None
        goes_on = has_time(len(rounds), change)
        is_a_look = len(rounds) in LOOKS or confidence < CONFIDENCE
        if change and (not goes_on or (is_a_look and is_settled(change))):
            break
    return rounds


def change_of(rounds: Sequence[Round], confidence: float = CONFIDENCE) -> Interval:
    """Stalls at random steps can pass for spikes, so it also holds a looser interval of the raw times."""

    def interval(some: Sequence[Round], level: float) -> Interval:
        return relative_change([one.log_ratio for one in some], [one.parts for one in some], level)

    even = interval(evened := without_spikes(rounds), confidence)
    raw = even if evened == rounds else interval(rounds, confidence - _LOOSER)
    return Interval(even.mean, min(even.low, raw.low), max(even.high, raw.high))


def without_spikes(rounds: Sequence[Round]) -> list[Round]:
    """A spike is one step that the machine made slow. A disturbed round stays as it is, to be left out."""
    found, left_out = list(rounds), disturbed([one.log_ratio for one in rounds])
    calm = {place: one for place, one in enumerate(rounds) if place not in left_out}
    lengths = {len(one.a.seconds) for one in calm.values()}
    if len(lengths) == 1 and min(lengths) >= _FEWEST_STEPS:
        seconds = np.array([(one.a.seconds, one.b.seconds) for one in calm.values()])
        for (place, one), a, b in zip(calm.items(), *_even_out(seconds[:, 0], seconds[:, 1]), strict=True):
            found[place] = replace(one, a=one.a.stretched_to(a), b=one.b.stretched_to(b))
    return found


def _even_out(a: _Seconds, b: _Seconds) -> tuple[_Seconds, _Seconds]:
    """Moves time within each pair of steps, until its ratio is near its round's usual one.

    That saves many rounds on a shared machine. A stall must still count in full, so a step that stands out
    in most rounds is left alone, and so is everything if what would be moved is lopsided or large.
    """
    usual = np.median(ratios := np.log(b / a), axis=1, keepdims=True)
    spread = _SPREAD_IN_GAPS * np.median(abs(ratios - usual))
    recurs = abs(np.median(ratios - usual, axis=0)) > _RECURRING * spread / math.sqrt(len(a))
    limited = np.where(recurs, ratios, np.clip(ratios, usual - _LIMIT * spread, usual + _LIMIT * spread))
    moved = (a + b) / (1 + np.exp(limited)) - a
    fractions = 2 * moved / a.sum()  # what each takes from the change
    net, by_chance = abs(fractions.sum()), 2 * math.sqrt(np.square(fractions).sum())
    return (a + moved, b - moved) if net < by_chance and net + by_chance < MARGIN else (a, b)
