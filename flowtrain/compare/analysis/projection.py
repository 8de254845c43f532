"""What a measured change means for an epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from flowtrain.compare.analysis.recorded_runs import RecordedRun
from flowtrain.compare.analysis.samples import Round
from flowtrain.compare.analysis.statistics import Interval, mean_interval
from flowtrain.profiling.pace import usual_pace
from flowtrain.profiling.phases import AT_EPOCH_END


@dataclass(frozen=True)
class Projection:
    run: str | None  # the recorded run that it is for, or None for the compared recipe
    a_seconds: float
    b_seconds: Interval


def project_steps(
    change: Interval, step_seconds: float, lengths: Sequence[int | None], run: RecordedRun | None
) -> Projection:
    """`lengths` are A's and B's steps in an epoch. A run's usual epoch is taken to be A's."""
    if not (lengths[0] and lengths[1]):
        return Projection(None, 3600, change.applied_to(3600))  # an hour stands in for the epoch
    in_steps, at_end = _usual_epoch(run) if run else (step_seconds * lengths[0], 0.0)
    # A commit may change the epoch's length too, as by another batch size.
    after = change.applied_to(in_steps * lengths[1] / lengths[0], fixed=at_end)
    return Projection(str(run.folder) if run else None, in_steps + at_end, after)


def project_epochs(
    change: Interval, epoch_seconds: float, rounds: Sequence[Round], run: RecordedRun | None
) -> Projection:
    """The compared epochs may be far shorter than the run's, so only their steps are scaled to it."""
    if not run:
        return Projection(None, epoch_seconds, change.applied_to(epoch_seconds))
    in_steps, at_end = _usual_epoch(run)
    after = []
    for one in rounds:
        end_a, end_b = (
            sum(side.phase_seconds.get(n, [0])[0] for n in AT_EPOCH_END) for side in (one.a, one.b)
        )
        ratio = (one.b.seconds[0] - end_b) / (one.a.seconds[0] - end_a)
        after.append(in_steps * ratio + at_end + end_b - end_a)
    return Projection(str(run.folder), in_steps + at_end, mean_interval(after))


def _usual_epoch(run: RecordedRun) -> tuple[float, float]:
    """The seconds that the run's usual epoch spends in its steps, and at its end."""
    paces = run.paces
    pace = usual_pace(paces, max(pace.steps for pace in paces))
    return pace.steps * sum(pace.step_phases.values()), median(sum(one.end_phases.values()) for one in paces)
