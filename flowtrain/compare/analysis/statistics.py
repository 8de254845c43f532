"""The decision rule: a t interval over the rounds' log ratios, looked at a few fixed times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median, stdev
from typing import Literal

import numpy as np

Parts = Sequence[Sequence[float]]  # for each round: what each stretch of its steps adds to its ratio
Verdict = Literal["slower", "faster", "same", "inconclusive"]

CONFIDENCE = 0.99
MARGIN = 0.02
FEWEST_ROUNDS = 3
# Every look is another chance of a false alarm, so they grow sparse. The budget's end is the last.
LOOKS = (4, 6, 8, 10, 12, 14, 16, 20, 26, 32, 40, 50, 64, 80, 100, 150, 200, 300, 500, 800)
_DEAD_ZONE = 0.25  # a fraction of the margin. Two processes can differ by that much by chance
_FAR, _LEAST_DISTURBANCE = 9, 0.03  # 9 median absolute deviations are 6 standard deviations


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def times(self, factor: float) -> "Interval":
        return Interval(factor * self.mean, factor * self.low, factor * self.high)

    def applied_to(self, value: float, fixed: float = 0.0) -> "Interval":
        """What `fixed` + `value` becomes if `value` has this relative change."""
        return Interval(*(fixed + value * (1 + change) for change in (self.mean, self.low, self.high)))

    def as_percent(self) -> str:
        return f"{self.mean:+.1%} ({self.low:+.1%} to {self.high:+.1%})"


def mean_interval(values: Sequence[float]) -> Interval:
    """The t interval of the mean of two values or more."""
    mean = fmean(values)
    reach = t_quantile(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return Interval(mean, mean - reach, mean + reach)


def relative_change(
    log_ratios: Sequence[float], parts: Parts = (), confidence: float = CONFIDENCE
) -> Interval:
    """0.03 means that B takes 3% longer than A. Disturbed rounds are left out.

    A few rounds say little about their own scatter, but the `parts` within them show how much of it the
    machine's noise must cause. Only the rest, which comes from the processes, is estimated from the rounds.
    """
    mean, variance, freedom = _moments(log_ratios, parts)
    reach = t_quantile(freedom, confidence) * math.sqrt(variance)
    return from_logs(mean, reach)


def _moments(log_ratios: Sequence[float], parts: Parts) -> tuple[float, float, int]:
    """The mean, its variance, and the degrees of freedom of that, by Satterthwaite's rule."""
    kept = sorted(set(range(len(log_ratios))) - set(disturbed(log_ratios)))
    ratios, count = np.array(log_ratios)[kept], len(kept)
    whole, freedom = ratios.var(ddof=1), count - 1
    if len({len(one) for one in parts}) == 1 and (width := len(parts[0])) > 1:
        table = np.array(parts)[kept]
        # What recurs at one place in every round, such as a stall, is not noise.
        residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
        noise = width * np.square(residuals).sum() / (freedom * (width - 1))
        if noise > 0:
            rest, whole = max(0.0, whole - noise), max(whole, noise)
            freedom = int(freedom * whole**2 / (noise**2 / (width - 1) + rest * (whole + noise)))
    return float(ratios.mean()), float(whole / count), min(max(freedom, count - 1), 200)


def disturbed(log_ratios: Sequence[float]) -> list[int]:
    """The indices of rounds that lie far from the rest, as when the machine froze. At most one in five do."""
    usual = median(log_ratios)
    gaps = [abs(one - usual) for one in log_ratios]
    farthest = sorted(range(len(gaps)), key=gaps.__getitem__, reverse=True)[: len(gaps) // 5]
    return sorted(place for place in farthest if gaps[place] > max(_FAR * median(gaps), _LEAST_DISTURBANCE))


def from_logs(mean: float, reach: float) -> Interval:
    """The relative change whose log ratio is `mean`, give or take `reach`."""
    return Interval(*(math.expm1(min(value, 700)) for value in (mean, mean - reach, mean + reach)))


def decide(change: Interval, margin: float) -> Verdict:
    if -margin < change.low and change.high < margin:
        return "same"
    if change.low > _DEAD_ZONE * margin:
        return "slower"
    return "faster" if change.high < -_DEAD_ZONE * margin else "inconclusive"


def rounds_to_decide(log_ratios: Sequence[float], parts: Parts, margin: float) -> int:
    """About how many rounds would give a verdict, if the mean and the spread stayed as they are."""
    mean, variance, freedom = _moments(log_ratios, parts)
    room = max(margin - abs(mean), abs(mean) - _DEAD_ZONE * margin)
    done = len(log_ratios)
    rounds = done + 1
    while t_quantile(min(max(freedom, rounds - 1), 200)) * math.sqrt(variance * done / rounds) > room:
        rounds += 1 + rounds // 20
    return rounds


@cache
def t_quantile(freedom: int, confidence: float = CONFIDENCE) -> float:
    """Student's t lies within plus or minus this with the given probability."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_mass(angle, freedom) < confidence else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _t_mass(angle: float, freedom: int) -> float:
    """P(|t| < sqrt(freedom) * tan(angle)), which is a finite series for whole degrees of freedom."""
    odd, cosine = freedom % 2, math.cos(angle)
    series, term = 0.0, cosine**odd
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * series) if odd else math.sin(angle) * series
