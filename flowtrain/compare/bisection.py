"""Find the commit that brought a slowdown or changed the results, without touching git's own bisect state."""

import logging
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from flowtrain.compare.analysis.numerics import Numerics
from flowtrain.compare.analysis.samples import change_of
from flowtrain.compare.analysis.statistics import Interval, decide
from flowtrain.compare.comparison import Comparison, Untimed, time_and_conclude
from flowtrain.compare.measuring.harness import Harness, open_harness
from flowtrain.compare.processes.launcher import Launcher
from flowtrain.compare.project.repository import Repository, Revision
from flowtrain.compare.project.sides import Settings, SideError
from flowtrain.errors import FlowtrainError

Goal = Literal["auto", "time", "numerics"]
_SURE_FRACTION = 0.6  # of the ends' slowdown must be sure, so that halfway lies well under its true size
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probe:
    """What comparing one commit with GOOD showed."""

    revision: Revision
    outcome: Literal["good", "bad", "skipped"]
    evidence: str
    change: Interval | None = None


@dataclass
class Bisection:
    good: Revision
    bad: Revision
    ends: Comparison | None = None  # None if they were not timed
    sought: str | None = None  # "slower", or one of `result_changes`; None if the ends do not differ
    probes: list[Probe] = field(default_factory=list)
    culprit: Revision | None = None
    skipped_suspects: list[Revision] = field(default_factory=list)  # any may be the culprit instead
    confirmation: Comparison | Untimed | None = None
    confirmed: bool = False
    merged_branch: tuple[str, str] | None = None  # if the culprit is a merge: where that began and ended

    @property
    def exit_code(self) -> int:
        return 0 if self.confirmed and not self.skipped_suspects else 4


def result_changes(numerics: Numerics) -> list[str]:
    """The ways in which the results changed, the gravest first."""
    found = {
        "different": numerics.from_same_inputs == "different",
        "not comparable": numerics.verdict == "not comparable",
        "batches changed": numerics.batches_changed,
        "initial weights changed": numerics.initial_weights_changed,
        "not bit-identical": numerics.verdict != "bit-identical",
    }
    return [name for name, is_so in found.items() if is_so]


def side_of_halfway(change: Interval, whole: float) -> tuple[bool, bool]:
    """Whether a change is nearer to `whole` than to none, and whether its whole interval agrees."""
    halfway = math.sqrt(1 + whole) - 1
    return change.mean > halfway, not change.low <= halfway <= change.high


def is_a_yardstick(change: Interval, margin: float) -> bool:
    """Whether the ends have been timed enough. A slowdown that has only just shown is often overestimated."""
    verdict = decide(change, margin)
    return change.low >= _SURE_FRACTION * change.mean if verdict == "slower" else verdict != "inconclusive"


def bisect(
    repository: Repository, good: Revision, bad: Revision, settings: Settings, goal: Goal
) -> Bisection:
    if good.commit == bad.commit:
        raise FlowtrainError(f"{good.name} and {bad.name} are the same commit")
    if not repository.is_ancestor(good, of=bad):
        advice = "give the older, good one first"
        raise FlowtrainError(f"{good.label} is not an ancestor of {bad.label}; {advice}")
    with Launcher(settings.timeout_seconds) as launcher:
        return _Search(repository, launcher, settings, Bisection(good, bad)).run(goal)


@dataclass
class _Search:
    repository: Repository
    launcher: Launcher
    settings: Settings
    result: Bisection
    _since_good: set[str] = field(default_factory=set)
    _by_source: dict[tuple[str, ...], Probe] = field(default_factory=dict)
    _guessed: set[tuple[str, ...]] = field(default_factory=set)  # sources whose budget ended undecided

    def run(self, goal: Goal) -> Bisection:
        result = self.result
        result.sought = self._compare_ends(goal)
        if result.sought is None:
            return result
        log.info("%s against %s: %s", result.bad.label, result.good.label, result.sought)
        self._by_source[self.repository.sources(result.good)] = Probe(result.good, "good", "")
        self._by_source[self.repository.sources(result.bad)] = Probe(result.bad, "bad", "")
        # A branch that forked earlier lacks some of GOOD's own changes, so GOOD is no measure of it.
        self._since_good = set(self.repository.commits(result.good, result.bad, "--ancestry-path"))
        self._narrow_down()
        if not result.confirmed and self._guessed:
            log.info("not confirmed; timing the guessed commits again")
            for source in self._guessed:
                del self._by_source[source]
            self._narrow_down()
        return result

    def _narrow_down(self) -> None:
        result = self.result
        result.probes, result.merged_branch = [], None
        bad, goods, skipped = result.bad, [result.good], set[str]()
        while True:
            ranked = self.repository.suspects(bad, goods)
            suspects = [commit for commit in ranked if commit in self._since_good and commit != bad.commit]
            commit = next((commit for commit in suspects if commit not in skipped), None)
            if commit is None:
                break
            result.probes.append(probe := self._probe(self.repository.resolve(commit)))
            log.info("%s is %s: %s", commit[:9], probe.outcome, probe.evidence)
            if probe.outcome == "bad":
                bad = probe.revision
            elif probe.outcome == "good":
                goods.append(probe.revision)
            else:
                skipped.add(commit)
        result.culprit, result.skipped_suspects = bad, [self.repository.resolve(c) for c in suspects]
        self._confirm(bad, suspects)

    def _compare_ends(self, goal: Goal) -> str | None:
        with self._open(self.result.good, self.result.bad) as harness:
            found = harness.inspect(profile=goal != "numerics")
            changes = result_changes(found.numerics)
            is_by_time = goal == "time" or "different" not in changes
            enough = partial(is_a_yardstick, margin=self.settings.margin) if is_by_time else None
            ends = None if goal == "numerics" else time_and_conclude(harness, found, is_settled=enough)
        if isinstance(ends, Untimed) and goal == "time":
            raise FlowtrainError(ends.fault)
        if not isinstance(ends, Comparison):
            is_noise = changes == ["not bit-identical"] and not self._repeats_its_bits()
            return None if is_noise else next(iter(changes), None)
        self.result.ends = ends
        slower = ["slower"] if ends.verdict == "slower" else []
        # Rounding alone is sought only on request: on a GPU it differs from run to run.
        graver = [change for change in changes if change != "not bit-identical" and goal == "auto"]
        return next(iter(graver + slower if "different" in graver else slower + graver), None)

    def _repeats_its_bits(self) -> bool:
        """If GOOD differs from itself, as on a GPU, every commit would look bad."""
        with self._open(self.result.good, self.result.good) as harness:
            return harness.inspect(profile=False).numerics.verdict == "bit-identical"

    def _probe(self, revision: Revision) -> Probe:
        if known := self._by_source.get(self.repository.sources(revision)):
            if known.revision.commit == revision.commit:
                return known
            return Probe(revision, known.outcome, f"the same code as {known.revision.label}", known.change)
        try:
            probe = self._measure(revision)
        except SideError as error:
            if error.side.name == "A":
                raise
            probe = Probe(revision, "skipped", error.in_one_line)
        return self._by_source.setdefault(self.repository.sources(revision), probe)

    def _measure(self, revision: Revision) -> Probe:
        with self._open(self.result.good, revision) as harness:
            found = harness.inspect(profile=False)
            if self.result.sought != "slower":
                changes = result_changes(found.numerics)
                is_hidden = self.result.sought == "different" and "not comparable" in changes
                evidence = ", ".join(dict.fromkeys([found.numerics.verdict, *changes[:-1]]))
                if is_hidden:
                    return Probe(revision, "skipped", evidence)
                return Probe(revision, "bad" if self.result.sought in changes else "good", evidence)
            assert self.result.ends is not None
            whole = self.result.ends.change.mean
            rounds = harness.time(found, lambda change: side_of_halfway(change, whole)[1])
        change = change_of(rounds)
        is_bad, is_sure = side_of_halfway(change, whole)
        if not is_sure:
            self._guessed.add(self.repository.sources(revision))
        evidence = change.as_percent() + ("" if is_sure else ", a guess at the budget's end")
        return Probe(revision, "bad" if is_bad else "good", evidence, change)

    def _confirm(self, culprit: Revision, skipped: list[str]) -> None:
        """Compares the culprit afresh with its nearest ancestor that runs."""
        parent, *others = self._parents(culprit)
        if others and (fork := self.repository.merge_base(parent, others[0])):
            self.result.merged_branch = fork, str(others[0].commit)
        while parent.commit in skipped:
            parent = self._parents(parent)[0]
        log.info("confirming %s against %s", culprit.label, parent.label)
        with self._open(parent, culprit) as harness:
            # For a change in the results, the fewest rounds do, since the time is only reported.
            found = time_and_conclude(harness, harness.inspect(), briefly=self.result.sought != "slower")
        self.result.confirmation = found
        self.result.confirmed = self.result.sought in (found.verdict, *result_changes(found.numerics))

    def _parents(self, revision: Revision) -> list[Revision]:
        """The parents that descend from GOOD come first."""
        known = {*self._since_good, self.result.good.commit}
        return sorted(self.repository.parents(revision), key=lambda parent: parent.commit not in known)

    def _open(self, a: Revision, b: Revision) -> AbstractContextManager[Harness]:
        return open_harness(self.launcher, self.repository, (a, b), self.settings)
