"""The report on a bisection."""

from collections.abc import Iterator

from flowtrain.compare.bisection import Bisection, Probe
from flowtrain.compare.comparison import Comparison
from flowtrain.compare.reports.document import (
    Block,
    Code,
    Document,
    Heading,
    Paragraph,
    Part,
    Table,
    listing,
    note,
    warning,
)
from flowtrain.compare.reports.revisions import comparison_blocks

_EFFECTS = {
    "slower": "made training slower",
    "different": "changed the numerics",
    "not comparable": "changed the weights' or the batches' form",
    "batches changed": "changed the batches",
    "initial weights changed": "changed the initial weights",
    "not bit-identical": "changed the rounding",
}


def report_bisection(result: Bisection) -> Document:
    return Document("flowtrain bisect", list(_blocks(result)))


def _blocks(result: Bisection) -> Iterator[Block]:
    yield _finding(result)
    ends, confirmation = result.ends, result.confirmation
    if ends and ends.verdict == "slower" and result.sought != "slower":
        yield warning(f"BAD is also slower, by {ends.change.as_percent()}; --for time looks for that.")
    if (
        ends
        and isinstance(confirmation, Comparison)
        and result.confirmed
        and result.sought == "slower"
        and confirmation.change.high < ends.change.low
    ):
        yield warning(f"this is only a part of BAD's {ends.change.as_percent()}; other commits add the rest.")
    if result.merged_branch:
        fork, tip = (commit[:12] for commit in result.merged_branch)
        yield note("It is a merge. To search its branch: ", Code(f"flowtrain bisect {fork} {tip}"))
    evidence = ends.change.as_percent() if ends and result.sought == "slower" else str(result.sought)
    probes = [Probe(result.good, "good", ""), Probe(result.bad, "bad", evidence), *result.probes]
    rows = [(Code(p.revision.label), p.outcome, Code(p.evidence), Code(p.revision.subject)) for p in probes]
    if result.culprit:
        yield Table(["commit", "", "against GOOD", ""], rows, "<<<<")
    if shown := confirmation or (None if result.culprit else ends):
        yield Heading(
            "Against its parent" if confirmation and not result.skipped_suspects else "The two ends"
        )
        yield from comparison_blocks(shown)


def _finding(result: Bisection) -> Paragraph:
    if result.culprit is None or result.sought is None:
        time = (
            f"time verdict is {result.ends.verdict}"
            if result.ends
            else "results differ no more than GOOD's own do from run to run"
        )
        return Paragraph([f"Between GOOD and BAD, the {time}."], "Nothing to look for.", "unsure")
    named: list[Part] = [Code(str(result.culprit.commit)[:12]), " ", Code(result.culprit.subject)]
    effect = _EFFECTS[result.sought]
    if not result.confirmed:
        doubt = (
            ", but a new comparison with its parent does not show it. The change may be spread over commits."
        )
        return Paragraph(["The search ended at ", *named, doubt], "Not confirmed.", "unsure")
    if result.skipped_suspects:
        others = listing([revision.label for revision in result.skipped_suspects], most=20)
        parts = [*named, " or a skipped commit before it (", *others, f") {effect}."]
        return Paragraph(parts, "No single culprit.", "unsure")
    return Paragraph([*named, f" {effect}, as a new comparison with its parent confirms."], "Culprit:", "bad")
