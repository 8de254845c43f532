"""The numbers behind the reports' charts. templates/charts.html draws them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from flowtrain.compare.analysis.samples import change_of, without_spikes
from flowtrain.compare.analysis.statistics import FEWEST_ROUNDS, Interval
from flowtrain.compare.comparison import Comparison
from flowtrain.compare.history import History
from flowtrain.compare.runs import RunsComparison
from flowtrain.units import time_unit


@dataclass(frozen=True)
class Series:
    name: str
    style: str  # "a", "b" or "neutral", which page.css colours
    x: Sequence[float]
    y: Sequence[float]
    joined: bool = True
    band: Sequence[Interval] = ()  # one around each point


class Axis:
    """Runs from pixel `start` to pixel `end`, with ticks at round numbers that enclose the values."""

    def __init__(self, values: Iterable[float], start: float, end: float, least_step: float = 0) -> None:
        values = list(values)
        low, high = min(values), max(values)
        rough = max((high - low or abs(high) or 1) / 6, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        first, last = math.floor(low / step), math.ceil(high / step)
        self.ticks = [n * step for n in range(first, max(last, first + 1) + 1)]
        self.low, self.high, self.start, self.end = self.ticks[0], self.ticks[-1], start, end

    def __call__(self, value: float) -> float:
        """The value's pixel. One beyond the axis gets a pixel beyond it too, so charts must clip."""
        fraction = min(100, max(-100, (value - self.low) / (self.high - self.low)))
        return round(self.start + fraction * (self.end - self.start), 1)


def evenly_spaced(count: int, start: float, end: float) -> Callable[[int], float]:
    """Gives the pixel of each of so many places, from place 0 on."""
    return lambda place: round(start + (place + 0.5) / count * (end - start), 1)


def scaled(values: Iterable[float], unit: float) -> list[float]:
    return [value / unit for value in values]


def rounds(result: Comparison) -> list[Series]:
    """In percent: each round's own change, and the interval from all rounds up to it."""
    evened = dict(enumerate(without_spikes(result.rounds), 1))
    own = {
        n: 100 * math.expm1(one.log_ratio) for n, one in evened.items() if n not in result.disturbed_rounds
    }
    numbers = range(FEWEST_ROUNDS, len(evened) + 1)
    so_far = [change_of(result.rounds[:number]).times(100) for number in numbers]
    return [
        Series("a round", "neutral", list(own), list(own.values()), joined=False),
        Series("so far", "b", numbers, [change.mean for change in so_far], band=so_far),
    ]


def steps(result: Comparison, unit_seconds: float) -> list[Series]:
    """Each step's mean time over the rounds, for A and for B."""
    counted = [one for number, one in enumerate(result.rounds, 1) if number not in result.disturbed_rounds]
    series, first = [], counted[0].first_step
    for side in "ab":
        by_step = zip(*(getattr(one, side).seconds for one in counted), strict=False)
        means = scaled(map(fmean, by_step), unit_seconds)
        series.append(Series(side.upper(), side, range(first, first + len(means)), means))
    return series


def epochs(result: RunsComparison, unit_seconds: float) -> list[Series]:
    return [
        Series(
            side.upper(), side, [one["epoch"] for one in run.epochs], scaled(run.epoch_seconds, unit_seconds)
        )
        for side, run in (("a", result.a), ("b", result.b))
    ]


def losses(result: RunsComparison) -> list[Series]:
    return [
        Series(side.upper(), side, list(by_step), [one["train"]["loss"] for one in by_step.values()])
        for side, by_step in (("a", result.a.epochs_by_step), ("b", result.b.epochs_by_step))
    ]


def commit_times(result: History) -> tuple[str, list[Interval | None]]:
    """A unit, and the time in it at the start and at each commit. A skipped commit has None.

    The machine's own speed drifts between comparisons, so this is a chain of the paired changes. It leaves
    out those that are only noise, which would add up to a false slope.
    """
    level, starts = 1.0, []
    levels: list[Interval | None] = [Interval(1, 1, 1)]
    for one in result.commits:
        if one.parent_seconds:
            starts.append(one.parent_seconds / level)
        change = one.change or Interval(0, 0, 0)
        levels.append(None if one.verdict == "skipped" else change.applied_to(level))
        if result.creeps or one in result.changes:
            level *= 1 + change.mean
    if not starts:
        return "", []
    unit, unit_seconds = time_unit(median(starts))
    return unit, [one and one.times(median(starts) / unit_seconds) for one in levels]
