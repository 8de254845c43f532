"""What a measured change means for an epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from flowtrain.compare.recorded import RecordedRun
from flowtrain.compare.rounds import Round
from flowtrain.compare.statistics import Interval, mean_interval
from flowtrain.profiling.pace import usual_pace
from flowtrain.profiling.phases import AT_EPOCH_END


@dataclass(frozen=True)
class Projection:
    run: str | None  # the recorded run that it is for; None: the compared recipe
    a_seconds: float
    b_seconds: Interval


def project(change: Interval, changing: float, fixed: float = 0.0, run: str | None = None) -> Projection:
    """`changing` seconds of the epoch follow the change, and `fixed` ones were not measured."""
    after = (fixed + changing * (1 + value) for value in (change.mean, change.low, change.high))
    return Projection(run, changing + fixed, Interval(*after))


def project_steps(change: Interval, run: RecordedRun) -> Projection:
    """For the run's usual epoch, taken to be A's."""
    return project(change, *_usual_epoch(run), str(run.folder))


def project_epochs(rounds: Sequence[Round], run: RecordedRun) -> Projection:
    """The compared epochs may be far shorter than the run's, so only their steps are scaled."""
    in_steps, at_end = _usual_epoch(run)
    after = []
    for one in rounds:
        ends = [
            sum(sum(side.phase_seconds.get(name, [])) for name in AT_EPOCH_END) for side in (one.a, one.b)
        ]
        ratio = (sum(one.b.seconds) - ends[1]) / (sum(one.a.seconds) - ends[0])
        after.append(in_steps * ratio + at_end + ends[1] - ends[0])
    return Projection(str(run.folder), in_steps + at_end, mean_interval(after))


def _usual_epoch(run: RecordedRun) -> tuple[float, float]:
    """Its seconds in steps, and at its end."""
    paces = run.paces
    pace = usual_pace(paces, max(pace.steps for pace in paces))
    return pace.steps * sum(pace.step_phases.values()), median(sum(one.end_phases.values()) for one in paces)
