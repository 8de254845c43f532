"""What a history keeps of one commit's comparison with its parent."""

from dataclasses import dataclass

from flowtrain.compare.attribution import culprits
from flowtrain.compare.comparison import Comparison, Untimed
from flowtrain.compare.repository import Revision
from flowtrain.compare.statistics import Interval


@dataclass(frozen=True)
class Measurement:
    commit: str
    subject: str
    parent: str  # or the last commit before it that runs
    verdict: str  # a comparison's, or "skipped"
    note: str = ""
    change: Interval | None = None
    parent_seconds: float | None = None  # of a step, or an epoch
    phase: str | None = None  # that holds most of a change
    places: tuple[str, ...] = ()  # the modules, functions and operators that do
    numerics: str | None = None
    first_tensor: str | None = None  # or why they are not comparable
    is_stored: bool = False  # from an earlier call

    @property
    def in_brief(self) -> str:
        parts = [self.verdict, self.change.as_percent() if self.change else "", self.note]
        return ", ".join(filter(None, [*parts, "measured earlier" * self.is_stored]))


def measurement_of(parent: Revision, commit: Revision, found: Comparison | Untimed) -> Measurement:
    names = str(commit.commit), commit.subject, str(parent.commit), found.verdict
    numerics, first = found.numerics.verdict, found.numerics.first_tensor or found.numerics.reason
    if isinstance(found, Untimed):
        return Measurement(*names, "it cannot train on its results", numerics=numerics, first_tensor=first)
    note = "the changed code did not run" * (found.verdict == "inconclusive" and not found.rounds_needed)
    lead = next((one for one in found.phases if one.phase == found.phase), None)
    places = [
        name for kind in (found.modules, found.functions, found.operators) for name in culprits(kind, lead)
    ]
    return Measurement(
        *names, note, found.change, found.a.seconds, found.phase, tuple(places), numerics, first
    )
