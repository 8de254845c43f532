"""Find every commit in a range at which the time changed. The fields of `History` are the JSON report's."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

from flowtrain.compare.analysis.statistics import Interval, decide, from_logs, t_quantile
from flowtrain.compare.comparison import Untimed, time_and_conclude
from flowtrain.compare.history_cache import HistoryCache, Measurement
from flowtrain.compare.measuring.harness import open_harness
from flowtrain.compare.processes.launcher import Launcher
from flowtrain.compare.project.repository import Repository, Revision
from flowtrain.compare.project.sides import Settings, SideError
from flowtrain.errors import FlowtrainError

FIRST_CONFIDENCE = 0.9  # of each commit's first comparison, which only picks those to confirm
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class History:
    start: Revision
    changes: list[Measurement]  # the commits that are slower or faster than their parents, confirmed
    result_changes: list[Measurement]  # those whose numerics do not pass
    commits: list[Measurement]  # all, the oldest first
    unexplained: Interval | None  # what all the other commits add up to
    settings: Settings

    @property
    def creeps(self) -> bool:
        """Whether the changes that are too small to show alone add up to a clear one."""
        rest = self.unexplained
        return rest is not None and decide(rest, self.settings.margin) in ("slower", "faster")

    @property
    def exit_code(self) -> int:
        verdicts = {one.verdict for one in self.commits}
        if self.result_changes:
            return 3
        return 1 if "slower" in verdicts else 4 if verdicts & {"inconclusive", "skipped"} else 0


def trace_history(
    repository: Repository, first: Revision, last: Revision, settings: Settings, fresh: bool
) -> History:
    """Follows first parents, so a merge counts as one commit. `fresh` ignores earlier measurements."""
    if first.commit == last.commit or not repository.is_ancestor(first, of=last):
        typed = f"{first.name}..{last.name}"
        raise FlowtrainError(f"{typed}: {first.label} is not an earlier commit of {last.label}")
    line = list(map(repository.resolve, repository.commits(first, last, "--first-parent", "--reverse")))
    # If `first` is on a merged branch, the line forks before it.
    parents = repository.parents(line[0])
    start = parents[0] if parents and parents[0].commit != first.commit else first
    cache = HistoryCache(repository, settings, fresh)
    with Launcher(settings.timeout_seconds) as launcher:
        commits = _Walk(repository, settings, cache, launcher).run(start, line)
    others = [one.change for one in commits if one.change and one.verdict in ("same", "inconclusive")]
    return History(
        start,
        changes=[one for one in commits if one.verdict in ("slower", "faster")],
        result_changes=[one for one in commits if one.numerics in ("different", "not comparable")],
        commits=commits,
        unexplained=_add_up(others) if others else None,
        settings=settings,
    )


def _add_up(changes: list[Interval]) -> Interval:
    """Chains the changes of first comparisons, and widens the interval to the usual confidence."""
    reach = math.hypot(*(math.log1p(one.high) - math.log1p(one.mean) for one in changes))
    reach *= t_quantile(20) / t_quantile(20, FIRST_CONFIDENCE)
    return from_logs(sum(math.log1p(one.mean) for one in changes), reach)


@dataclass
class _Walk:
    repository: Repository
    settings: Settings
    cache: HistoryCache
    launcher: Launcher

    def run(self, parent: Revision, line: list[Revision]) -> list[Measurement]:
        found, fault = [], None
        for number, commit in enumerate(line, 1):
            try:
                found.append(self._measure(parent, commit))
                parent = commit
            except SideError as error:
                fault, is_parent = error, error.side.name == "A"
                why = f"its parent {error.in_one_line}" if is_parent else error.in_one_line
                found.append(_measurement(parent, commit, "skipped", why))
                parent = commit if is_parent else parent  # the next is compared with the last that runs
            log.info("%d of %d, %s: %s", number, len(line), commit.label, found[-1].in_brief)
        if fault and not any(one.numerics for one in found):
            raise fault
        return found

    def _measure(self, parent: Revision, commit: Revision) -> Measurement:
        if self.repository.sources(parent) == self.repository.sources(commit):
            return _measurement(parent, commit, "same", "no code changed")
        if known := self.cache.read(parent, commit):
            return known
        found, facts = self._compare(parent, commit, is_first=True)
        if found.verdict in ("slower", "faster"):
            # Among many commits, one may stand out by chance. New rounds give its size without that luck.
            log.info("confirming %s against its parent", commit.label)
            again, _ = self._compare(parent, commit, is_first=False)
            is_doubtful = again.verdict not in (found.verdict, "same")
            found = replace(again, verdict="inconclusive", note="not confirmed") if is_doubtful else again
        if facts:
            self.cache.write(parent, commit, found, facts)
        return found

    def _compare(
        self, parent: Revision, commit: Revision, is_first: bool
    ) -> tuple[Measurement, dict[str, Any]]:
        """Also returns the commit's facts, which are empty if it could not be inspected to the end."""
        settings = replace(self.settings, confidence=FIRST_CONFIDENCE) if is_first else self.settings
        with open_harness(self.launcher, self.repository, (parent, commit), settings) as harness:
            inspection = harness.inspect(profile=not is_first)
            result = time_and_conclude(harness, inspection)
        if isinstance(result, Untimed):
            found = _measurement(parent, commit, result.verdict, "it cannot train on its results")
        else:
            is_missed = result.verdict == "inconclusive" and not result.rounds_needed
            found = _measurement(parent, commit, result.verdict, "the changed code did not run" * is_missed)
            found.change, found.parent_seconds, found.phase = result.change, result.a.seconds, result.phase
            found.places = [name for names in result.culprits.values() for name in names]
        found.numerics = result.numerics.verdict
        found.first_tensor = result.numerics.first_tensor or result.numerics.reason
        return found, inspection.facts[1] if inspection.facts else {}


def _measurement(parent: Revision, commit: Revision, verdict: str, note: str) -> Measurement:
    return Measurement(str(commit.commit), commit.subject, str(parent.commit), verdict, note)
