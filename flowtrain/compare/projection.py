"""What a measured change means for an epoch."""

from dataclasses import dataclass
from statistics import median

from flowtrain.compare.recorded import RecordedRun
from flowtrain.compare.statistics import Interval
from flowtrain.profiling.pace import usual_pace


@dataclass(frozen=True)
class Projection:
    run: str | None  # the recorded run that it is for; None: the compared recipe
    a_seconds: float
    b_seconds: Interval


def project(change: Interval, changing: float, fixed: float = 0.0, run: str | None = None) -> Projection:
    """`changing` seconds of the epoch follow the change, and `fixed` ones were not measured."""
    after = (fixed + changing * (1 + value) for value in (change.mean, change.low, change.high))
    return Projection(run, changing + fixed, Interval(*after))


def project_run(change: Interval, run: RecordedRun, whole_epochs: bool) -> Projection:
    """For the run's usual epoch, taken to be A's."""
    pace = usual_pace(run.paces, max(pace.steps for pace in run.paces))
    fixed = 0.0 if whole_epochs else median(sum(one.end_phases.values()) for one in run.paces)
    changing = pace.seconds if whole_epochs else pace.steps * sum(pace.step_phases.values())
    return project(change, changing, fixed, str(run.folder))
