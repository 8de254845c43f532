"""The report on a range of commits."""

import shlex
from collections.abc import Iterator
from statistics import median

from flowtrain.compare.history import FIRST_CONFIDENCE, History
from flowtrain.compare.measurements import Measurement
from flowtrain.compare.reports.document import (
    Block,
    Code,
    Document,
    Figure,
    Heading,
    Paragraph,
    Part,
    Table,
    listing,
    note,
    warning,
)
from flowtrain.compare.reports.plots import Commit, commit_plot
from flowtrain.compare.statistics import CONFIDENCE, Interval, decide
from flowtrain.profiling.phases import spoken
from flowtrain.units import time_unit

_STYLES = {"slower": "b", "faster": "a"}


def report_history(result: History) -> Document:
    return Document("flowtrain history", list(_blocks(result)))


def _blocks(result: History) -> Iterator[Block]:
    line = [result.start.commit, *(one.commit for one in result.commits)]
    parents = dict(zip(line[1:], line, strict=False))
    for one in result.changes:
        assert one.change is not None
        places = [": ", *listing(one.places)] if one.places else []
        parts = [
            *_named(one),
            f" takes {one.change.as_percent()}, mostly in {spoken(str(one.phase))}",
            *places,
            ".",
        ]
        if one.parent != parents[one.commit]:
            parts.append(" It may come from a skipped commit just before this one.")
        yield Paragraph(parts, f"{one.verdict.capitalize()}:", "bad" if one.verdict == "slower" else "good")
    for one in result.result_changes:
        detail = f"first in {one.first_tensor}" if one.numerics == "different" else one.first_tensor
        yield Paragraph([*_named(one), f": {detail}."], f"Numerics {one.numerics}:", "bad")
    unsure = [one.commit[:9] for one in result.commits if one.verdict in ("inconclusive", "skipped")]
    if not result.changes:
        text = f"No commit is known to change it by {100 * result.settings.margin:g}% or more."
        yield Paragraph([text], "Time:", "unsure" if unsure else "good")
    if unsure:
        yield warning("there is no verdict on ", *listing(unsure), ".")
    if rest := _creep(result):
        yield warning(f"the other commits add up to {rest.as_percent()}, though no single one stands out.")
    yield from _figure(result)

    yield Heading("Each commit against its parent")
    rows: list[list[Part]] = [
        [
            Code(one.commit[:9]),
            one.verdict,
            one.change.as_percent() if one.change else "",
            one.numerics or "",
            Code(one.subject),
            Code(one.note),
        ]
        for one in result.commits
    ]
    yield Table(["commit", "time", "change", "numerics", "", ""], rows, "<<<<<<")
    settings, stored = result.settings, sum(one.is_stored for one in result.commits)
    yield note(
        Code(shlex.join(settings.command or ["flowtrain", "train", *settings.overrides])),
        f". Each commit gets a {FIRST_CONFIDENCE:.0%} interval. A change counts only if a second comparison ",
        f"shows it too, with a {CONFIDENCE:.0%} interval.",
        f" {stored} of the commits were measured in an earlier call; --fresh measures them again."
        * bool(stored),
    )


def _named(one: Measurement) -> list[Part]:
    return [Code(one.commit[:9]), " ", Code(one.subject)]


def _creep(result: History) -> Interval | None:
    rest = result.unexplained
    return rest if rest and decide(rest, result.settings.margin) in ("slower", "faster") else None


def levels(result: History) -> list[float]:
    """The time before each commit, over that at the start.

    The machine's own speed drifts between comparisons, so this is a chain of the paired changes. It leaves
    out those that are only noise, which would add up to a false slope.
    """
    found, creeps = [1.0], _creep(result) is not None
    for one in result.commits[:-1]:
        counts = creeps or one in result.changes
        found.append(found[-1] * (1 + one.change.mean if one.change and counts else 1))
    return found


def _figure(result: History) -> Iterator[Figure]:
    starts, changes = [], []
    for one, level in zip(result.commits, levels(result), strict=True):
        if one.parent_seconds:
            starts.append(one.parent_seconds / level)
        change = one.change or Interval(0, 0, 0)
        changes.append(Interval(*(level * (1 + value) for value in (change.mean, change.low, change.high))))
    if not starts:
        return
    unit, length = time_unit(median(starts))
    scale = median(starts) / length
    commits = [
        Commit(str(result.start.commit)[:7], result.start.subject, Interval(scale, scale, scale), "neutral")
    ]
    for one, time in zip(result.commits, changes, strict=True):
        scaled = (
            None
            if one.verdict == "skipped"
            else Interval(scale * time.mean, scale * time.low, scale * time.high)
        )
        commits.append(Commit(one.commit[:7], one.subject, scaled, _STYLES.get(one.verdict, "neutral")))
    each = "an epoch" if result.settings.whole_epochs else "a step"
    caption = "Each commit's time, with its interval against its parent. Orange is slower, and blue faster."
    yield Figure(commit_plot(commits, f"{unit} {each}"), caption)
