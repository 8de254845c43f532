"""An epoch's speed, in a form that can be compared with other epochs', and the test for a slow epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from flowtrain.profiling.phases import AT_EPOCH_END, SET_APART, spoken
from flowtrain.units import duration

_RECENT = 10  # epochs; after a lasting change, the warnings stop when it has become the usual
_LEAST_FRACTION, _LEAST_SECONDS = 0.2, 1.0
_SPREADS = 5  # median absolute deviations


@dataclass(frozen=True)
class Pace:
    steps: int
    step_phases: dict[str, float]  # seconds a step, without warm-up
    end_phases: dict[str, float]  # seconds

    @property
    def phase_seconds(self) -> dict[str, float]:
        """The whole epoch's seconds in each phase, as if its warm-up steps had been like the rest."""
        return {name: time * self.steps for name, time in self.step_phases.items()} | self.end_phases

    @property
    def seconds(self) -> float:
        return sum(self.phase_seconds.values())


@dataclass(frozen=True)
class Slowdown:
    seconds: float
    usual_seconds: float
    phase: str
    phase_seconds: float
    usual_phase_seconds: float

    def describe(self) -> str:
        return (
            f"{duration(self.seconds)} where {duration(self.usual_seconds)} is usual; {spoken(self.phase)} "
            f"grew most, from {duration(self.usual_phase_seconds)} to {duration(self.phase_seconds)}"
        )


def pace_of(record: Mapping[str, Any]) -> Pace:
    """`record` is a line of epochs.jsonl."""
    phases, steps = record["phase_seconds"], record["steps"]
    in_steps = {name: time for name, time in phases.items() if name not in (*SET_APART, *AT_EPOCH_END)}
    # How many steps were timed is not recorded, but their mean is.
    timed = (
        min(steps, sum(in_steps.values()) / record["step_seconds"]["mean"]) if phases.get("warmup") else steps
    )
    ends = {name: phases.get(name, 0.0) for name in AT_EPOCH_END}
    return Pace(steps, {name: time / timed for name, time in in_steps.items()}, ends)


def usual_pace(paces: Sequence[Pace], steps: int) -> Pace:
    """Each phase's median. Validation's is over the epochs that had one."""
    step_phases = {n: median(p.step_phases.get(n, 0.0) for p in paces) for n in paces[0].step_phases}
    ends = {n: median([p.end_phases[n] for p in paces if p.end_phases[n]] or [0.0]) for n in AT_EPOCH_END}
    return Pace(steps, step_phases, ends)


def slowdown(latest: Pace, earlier: Sequence[Pace]) -> Slowdown | None:
    """None unless `latest` is clearly slower than the recent epochs, given how much those vary."""
    if not (recent := earlier[-_RECENT:]):
        return None
    now, usual = latest.phase_seconds, usual_pace(recent, latest.steps).phase_seconds
    for name in AT_EPOCH_END:
        if not (now[name] and usual[name]):  # it does not run in every epoch
            usual[name] = now[name]
    step_seconds = [sum(pace.step_phases.values()) for pace in recent]
    spread = median(abs(time - median(step_seconds)) for time in step_seconds) * latest.steps
    total = sum(usual.values())
    # One epoch says nothing about the spread, so more is asked then.
    fraction = _LEAST_FRACTION if len(recent) > 1 else 2 * _LEAST_FRACTION
    if latest.seconds - total <= max(fraction * total, _SPREADS * spread, _LEAST_SECONDS):
        return None
    phase = max(now, key=lambda name: now[name] - usual.get(name, 0.0))
    return Slowdown(latest.seconds, total, phase, now[phase], usual.get(phase, 0.0))
