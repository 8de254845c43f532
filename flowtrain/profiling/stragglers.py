"""Find the rank that the others wait for."""

from dataclasses import dataclass
from statistics import median
from typing import Any

from flowtrain.profiling.phases import AT_EPOCH_END, SET_APART

_LEAST_FRACTION = 0.1  # of the steps' time


@dataclass(frozen=True)
class Straggler:
    rank: int
    host: str
    seconds: float  # how much longer the others waited than it did
    phase: str  # the phase in which it lost most time


def find_straggler(ranks: list[dict[str, Any]]) -> Straggler | None:
    """`ranks` holds each one's host and phase_seconds."""
    phases = [rank["phase_seconds"] for rank in ranks]
    slowest = min(range(len(ranks)), key=lambda rank: phases[rank]["rank_wait"])
    own, others = phases[slowest], phases[:slowest] + phases[slowest + 1 :]
    in_steps = [name for name in own if name not in (*SET_APART, *AT_EPOCH_END)]
    excess = {name: own[name] - median(other[name] for other in others) for name in in_steps}
    waited = -excess.pop("rank_wait")
    if waited <= _LEAST_FRACTION * sum(own[name] for name in in_steps):
        return None
    return Straggler(slowest, ranks[slowest]["host"], waited, max(excess, key=excess.__getitem__))
