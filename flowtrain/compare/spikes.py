"""Tell the machine's hiccups, which hit single steps of either side, from stalls that belong to the code."""

import math

import numpy as np
from numpy.typing import NDArray

from flowtrain.compare.statistics import MARGIN

_Seconds = NDArray[np.float64]  # by round and step
FEWEST_STEPS = 10  # in a round, to tell its usual ratio
_SPREAD_IN_GAPS = 1.48  # a normal distribution's standard deviation, over its median gap from the middle
_LIMIT = 1.35  # spreads. Huber's value, which costs 5% of the precision if there is no spike
_RECURRING = 3  # spreads, over the root of the number of rounds


def even_out(a: _Seconds, b: _Seconds) -> tuple[_Seconds, _Seconds]:
    """Moves time within each pair of steps, until its ratio is near its round's usual one.

    That saves many rounds on a shared machine. A stall must still count in full, so a step that stands out
    in most rounds is left alone, and so is everything if what would be moved is lopsided or large.
    """
    usual = np.median(ratios := np.log(b / a), axis=1, keepdims=True)
    spread = _SPREAD_IN_GAPS * np.median(abs(ratios - usual))
    recurs = abs(np.median(ratios - usual, axis=0)) > _RECURRING * spread / math.sqrt(len(a))
    limited = np.where(recurs, ratios, np.clip(ratios, usual - _LIMIT * spread, usual + _LIMIT * spread))
    moved = (a + b) / (1 + np.exp(limited)) - a
    shares = 2 * moved / a.sum()  # what each takes from the change
    net, by_chance = abs(shares.sum()), 2 * math.sqrt(np.square(shares).sum())
    return (a + moved, b - moved) if net < by_chance and net + by_chance < MARGIN else (a, b)
