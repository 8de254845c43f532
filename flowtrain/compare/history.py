"""Every commit in a range at which the time changed. The fields of `History` are the JSON report's."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from flowtrain.compare.comparison import Comparison, Untimed, time_and_conclude
from flowtrain.compare.experiment import open_experiment, open_launcher
from flowtrain.compare.history_cache import HistoryCache
from flowtrain.compare.measurements import Measurement, measurement_of
from flowtrain.compare.repository import Repository, Revision
from flowtrain.compare.sides import Settings, SideError
from flowtrain.compare.statistics import Interval, decide, t_quantile
from flowtrain.compare.trials import Launcher
from flowtrain.errors import FlowtrainError
from flowtrain.paths import SOURCE_FOLDERS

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
    repository: Repository, first: Revision, last: Revision, settings: Settings, fresh: bool = False
) -> History:
    """Follows first parents, so a merge counts as one commit. `fresh` ignores earlier measurements."""
    if first.commit == last.commit or not repository.is_ancestor(str(first.commit), of=str(last.commit)):
        raise FlowtrainError(
            f"{first.name}..{last.name}: {first.label} is not an earlier commit of {last.label}"
        )
    line = [
        repository.resolve(one) for one in repository.first_parent_line(str(first.commit), str(last.commit))
    ]
    # If `first` is on a merged branch, the line forks before it.
    parents = repository.parents(str(line[0].commit))
    start = first if first.commit in parents[:1] or not parents else repository.resolve(parents[0])
    with ExitStack() as stack:
        commits = _Walk(repository, settings, HistoryCache(repository, settings, fresh), stack).run(
            start, line
        )
    others = [one.change for one in commits if one.change and one.verdict in ("same", "inconclusive")]
    return History(
        start,
        changes=[one for one in commits if one.verdict in ("slower", "faster")],
        result_changes=[one for one in commits if one.numerics in ("different", "not comparable")],
        commits=commits,
        unexplained=add_up(others) if others else None,
        settings=settings,
    )


def add_up(changes: list[Interval]) -> Interval:
    """Of first comparisons that follow each other, at the usual confidence."""
    mean = sum(math.log1p(one.mean) for one in changes)
    reach = math.hypot(*(math.log1p(one.high) - math.log1p(one.mean) for one in changes))
    reach *= t_quantile(20) / t_quantile(20, FIRST_CONFIDENCE)
    return Interval(*(math.expm1(mean + side * reach) for side in (0, -1, 1)))


@dataclass
class _Walk:
    repository: Repository
    settings: Settings
    cache: HistoryCache
    stack: ExitStack

    def run(self, parent: Revision, line: list[Revision]) -> list[Measurement]:
        found, fault = [], None
        for number, commit in enumerate(line, 1):
            try:
                found.append(self._measurement(parent, commit))
                parent = commit
            except SideError as error:
                fault, is_parent = error, error.side.name == "A"
                why = f"its parent {error.in_one_line}" if is_parent else error.in_one_line
                found.append(
                    Measurement(str(commit.commit), commit.subject, str(parent.commit), "skipped", why)
                )
                parent = commit if is_parent else parent  # the next is set against the last that runs
            log.info("%d of %d, %s: %s", number, len(line), str(commit.commit)[:9], found[-1].in_brief)
        if fault and not any(one.numerics for one in found):
            raise fault
        return found

    def _measurement(self, parent: Revision, commit: Revision) -> Measurement:
        folders = () if self.settings.command else SOURCE_FOLDERS
        if len({self.repository.source_identity(str(one.commit), folders) for one in (parent, commit)}) == 1:
            return Measurement(
                str(commit.commit), commit.subject, str(parent.commit), "same", "no code changed"
            )
        if known := self.cache.read(parent, commit):
            return known
        found, facts = self._compare(parent, commit, is_first=True)
        measured = measurement_of(parent, commit, found)
        if found.verdict in ("slower", "faster"):
            # Among many commits, one may stand out by chance. New rounds give its size without that luck.
            log.info("confirming %s against its parent", commit.label)
            again = measurement_of(parent, commit, self._compare(parent, commit, is_first=False)[0])
            is_doubtful = again.verdict not in (found.verdict, "same")
            measured = replace(again, verdict="inconclusive", note="not confirmed") if is_doubtful else again
        if facts:
            self.cache.write(parent, commit, measured, facts[1])
        return measured

    def _compare(
        self, parent: Revision, commit: Revision, is_first: bool
    ) -> tuple[Comparison | Untimed, Sequence[dict[str, Any]]]:
        settings = replace(self.settings, confidence=FIRST_CONFIDENCE) if is_first else self.settings
        with open_experiment(self._launcher, self.repository, (parent, commit), settings) as experiment:
            findings = experiment.inspect(profile=not is_first)
            return time_and_conclude(experiment, findings), findings.facts

    @cached_property
    def _launcher(self) -> Launcher:
        return self.stack.enter_context(open_launcher(self.settings))
