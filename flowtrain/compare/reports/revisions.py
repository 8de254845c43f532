"""The report on two revisions: verdicts first, then the evidence."""

import math
import shlex
from collections.abc import Iterator
from statistics import fmean

from flowtrain.compare.attribution import culprits
from flowtrain.compare.comparison import Comparison, Untimed
from flowtrain.compare.differences import changed_requirements
from flowtrain.compare.numerics import Numerics
from flowtrain.compare.reports.document import (
    Block,
    Code,
    Document,
    Figure,
    Heading,
    Paragraph,
    Part,
    Table,
    Tone,
    listing,
    note,
    warning,
)
from flowtrain.compare.reports.notes import outside_files, processor
from flowtrain.compare.reports.plots import Series, interval_plot, line_plot
from flowtrain.compare.reports.tables import difference_table, operator_blocks, owner_table, package_blocks
from flowtrain.compare.rounds import Round, change_of, without_spikes
from flowtrain.compare.statistics import CONFIDENCE, FEWEST_ROUNDS, Interval
from flowtrain.profiling.phases import spoken
from flowtrain.units import duration, size, time_unit

_TONES: dict[str, Tone] = {
    "slower": "bad",
    "different": "bad",
    "inconclusive": "unsure",
    "not comparable": "bad",
}


def report_revisions(result: Comparison | Untimed) -> Document:
    return Document("flowtrain compare", list(comparison_blocks(result)))


def comparison_blocks(result: Comparison | Untimed) -> Iterator[Block]:
    if isinstance(result, Untimed):
        yield _numerics_verdict(result.numerics)
        yield Paragraph([Code(" ".join(result.fault.split()))], "Time: not measured.", "unsure")
        return
    sides = (("A", result.a.revision), ("B", result.b.revision))
    own = zip(result.settings.pythons, result.settings.arguments, strict=True)
    extras = [shlex.join([*([str(python)] if python else []), *words]) for python, words in own]
    rows: list[list[Part]] = [
        [name, Code(one.label), Code(one.subject), Code(extra)]
        for (name, one), extra in zip(sides, extras, strict=True)
    ]
    yield Table(["", "", "", ""], rows, "<<<<")
    yield _time_verdict(result)
    yield _epoch(result)
    yield _numerics_verdict(result.numerics)
    yield from _warnings(result)
    yield from outside_files(result.protected_files, result.new_files)
    yield _totals(result)
    yield _rounds_figure(result)

    yield Heading("Where the time went")
    yield from _phases(result)
    yield from owner_table("module", result.modules)
    yield from owner_table("autograd.Function", result.functions)
    yield from operator_blocks(result.operators, on_gpu=result.a.peak_device_memory_bytes is not None)

    if beyond := [found for found in result.numerics.differences if not found.is_rounding]:
        yield Heading("Tensors beyond rounding")
        rows = [[d.tensor, _error(d.error), f"{d.tolerance:.0e}"] for d in beyond[:8]]
        which = "tensor" if len(rows) == len(beyond) else f"the first {len(rows)} of {len(beyond)}"
        yield Table([which, "relative error", "allowed"], rows, "<>>")

    yield Heading("What else differs")
    if result.differences or not result.settings.command:
        yield from difference_table(result.differences, "The config and the kernel hash are the same.")
    yield from package_blocks(result.packages)
    files = result.changed_files
    yield note("Changed files: ", *listing(files), ".") if files else note("No file differs.")
    yield Heading("Method")
    yield _method(result)


def _unit(result: Comparison) -> str:
    return "epoch" if result.settings.whole_epochs else "step"


def _time_verdict(result: Comparison) -> Paragraph:
    change = result.change
    text = f"B's {_unit(result)}s take {change.mean:+.1%} (between {change.low:+.1%} and {change.high:+.1%})"
    if result.verdict == "same":
        text += f", which is within the margin of {100 * result.settings.margin:g}%."
    elif result.rounds_needed:
        more = result.elapsed_seconds * result.rounds_needed / len(result.rounds)
        text += (
            f" after {len(result.rounds)} rounds. About {result.rounds_needed} would settle it: "
            f"try --budget {int(1.25 * more / 60) + 1}m, or a quieter machine."
        )
    elif result.verdict == "inconclusive":
        text += ", but the changed code did not run."
    else:
        lead = next(one for one in result.phases if one.phase == result.phase)
        share = lead.change_seconds.mean / (result.b.seconds - result.a.seconds or 1)
        text += f", {'mostly' if share > 0.5 else 'with the largest part'} in {spoken(lead.phase)}"
        kinds = {"module ": result.modules, "function ": result.functions, "operator ": result.operators}
        named = [
            title + ", ".join(names) for title, found in kinds.items() if (names := culprits(found, lead))
        ]
        text += f": {'; '.join(named)}." if named else "."
    if result.verdict in ("same", "inconclusive") and (
        marked := [o for o in result.operators if o.time_changed]
    ):
        changes = (
            f"{o.operator} ({1e3 * o.seconds[0]:.1f} to {1e3 * o.seconds[1]:.1f} ms)" for o in marked[:3]
        )
        text += f" On its own, the time of {' and '.join(changes)} clearly changed."
    if stalled := result.stalled_steps:
        text += f" It is a stall, in steps {', '.join(map(str, stalled))}."
    return Paragraph([text], f"Time: {result.verdict}.", _TONES.get(result.verdict, "good"))


def _epoch(result: Comparison) -> Paragraph:
    epoch = result.epoch
    unit, length = time_unit(epoch.a_seconds)
    after = epoch.b_seconds
    digits = 1 if epoch.a_seconds >= 10 * length else 2
    times = epoch.a_seconds, after.mean, after.low, after.high
    before, mean, low, high = (f"{time / length:.{digits}f}" for time in times)
    text = f"{before} {unit} becomes {mean} {unit}, between {low} and {high}"
    if result.verdict == "inconclusive":
        text = f"not known yet. {before} {unit} becomes anything from {low} to {high}"
    if epoch.run:
        return Paragraph([f"{text}, for the run ", Code(epoch.run), "."], "Epoch:")
    if not all(side.facts["steps_per_epoch"] for side in (result.a, result.b)):
        return Paragraph([f"{text}. No DataLoader says how long an epoch is."], "An hour of training:")
    steps = " and ".join(dict.fromkeys(f"{side.facts['steps_per_epoch']:,}" for side in (result.a, result.b)))
    if result.settings.command:
        return Paragraph([f"{text}, for the loader's {steps} steps."], "Epoch:")
    left_out = "warm-up" if result.settings.whole_epochs else "validation and checkpoint"
    return Paragraph([f"{text}, for this recipe's {steps} steps without {left_out}."], "Epoch:")


def _numerics_verdict(numerics: Numerics) -> Paragraph:
    parts: list[Part] = [f"All {numerics.tensors} tensors are equal, from the same weights and batches."]
    if numerics.verdict == "within rounding":
        largest = max(numerics.differences, key=lambda found: found.error or 0)
        parts = [f"The largest relative error is {_error(largest.error)}, in {largest.tensor}."]
    elif numerics.verdict == "different":
        error = next(found.error for found in numerics.differences if found.tensor == numerics.first_tensor)
        parts = [
            f"The first tensor that differs is {numerics.first_tensor} (relative error: {_error(error)})."
        ]
        if numerics.module:
            parts += [
                f" The difference begins in the {numerics.module_pass} pass of ",
                Code(numerics.module),
                ".",
            ]
    elif numerics.verdict == "not comparable":
        parts = [f"The results could not be checked: {numerics.reason}."]
    own = {"batches": numerics.batches_changed, "initial weights": numerics.initial_weights_changed}
    if changed := [name for name, is_changed in own.items() if is_changed]:
        parts.append(f" B's own {' and '.join(changed)} changed, so its runs will not repeat A's.")
    elif numerics.verdict in ("within rounding", "different"):
        parts.append(" Batches and initial weights are unchanged.")
    tone = _TONES.get(numerics.verdict, "unsure" if changed else "good")
    return Paragraph(parts, f"Numerics: {numerics.verdict}.", tone)


def _error(error: float | None) -> str:
    return "not measurable" if error is None else f"{error:.1e}"


def _warnings(result: Comparison) -> Iterator[Paragraph]:
    facts = result.a.facts
    if idle := result.files_not_run:
        ran = shlex.join(result.settings.command)
        if not ran:
            model, data = (facts["config"][group]["name"] for group in ("model", "data"))
            ran = f"model={model} data={data} backend={facts['backend']}"
        yield warning(
            *listing(idle),
            " changed but did not run with ",
            Code(ran),
            ", so the verdicts do not cover that.",
        )
    if not result.packages and (requirements := changed_requirements(result.changed_files)):
        yield warning(*listing(requirements), " changed, but both sides ran on the packages installed here.")
    if keys := [difference.key for difference in result.run_differences]:
        yield warning("the run has another ", *listing(keys), ", so its epoch may change by another share.")
    if result.ignores_arguments:
        yield warning(
            "both sides' training had the same arguments. A wrapper must pass on those of --a and --b."
        )
    if result.settings.whole_epochs:
        return
    if facts["steps_per_epoch"] != result.b.facts["steps_per_epoch"]:
        yield warning(
            "the sides' epochs differ in length. The verdict is on a step; the epoch line has both."
        )
    if (steps := len(result.rounds[0].a.seconds)) < 10:
        yield warning(
            f"a round had only {steps} steps, so a stall on every tenth can be missed; see --steps."
        )


def _totals(result: Comparison) -> Table:
    a, b = result.a, result.b
    unit, length = time_unit(a.seconds)
    each = "an epoch" if result.settings.whole_epochs else "a step"

    def times(name: str, before: float, after: float, change: Interval) -> list[str]:
        return [name, *(f"{time / length:.1f} {unit}" for time in (before, after)), change.as_percent()]

    def memory(name: str, before: float | None, after: float | None) -> list[str]:
        if before is None or after is None:
            return [name, *("unavailable" if count is None else size(count) for count in (before, after)), ""]
        return [name, size(before), size(after), f"{after / (before or 1) - 1:+.1%}"]

    rows = [
        times(f"time {each}", a.seconds, b.seconds, result.change),
        times(f"CPU time {each}", a.cpu_seconds, b.cpu_seconds, result.cpu_change),
        memory("peak memory", a.peak_memory_bytes, b.peak_memory_bytes),
        memory("peak GPU memory", a.peak_device_memory_bytes, b.peak_device_memory_bytes),
    ]
    return Table(["", "A", "B", "change"], rows, "<>><")


def _rounds_figure(result: Comparison) -> Figure:
    ratios = [one.log_ratio for one in without_spikes(result.rounds)]
    each = [(n, 100 * math.expm1(one)) for n, one in enumerate(ratios, 1) if n not in result.disturbed_rounds]
    so_far = {n: change_of(result.rounds[:n]) for n in range(FEWEST_ROUNDS, len(ratios) + 1)}
    means = [(n, 100 * change.mean) for n, change in so_far.items()]
    band = [(100 * change.low, 100 * change.high) for change in so_far.values()]
    series = [Series("a round", "neutral", each, joined=False), Series("so far", "b", means, band=band)]
    svg = line_plot(series, "round", "B against A, %", 100 * result.settings.margin)
    return Figure(svg, "Each round is a new pair of processes. Orange is the interval, and green the margin.")


def _phases(result: Comparison) -> Iterator[Block]:
    unit, length = time_unit(result.a.seconds)
    rows, intervals = [], []
    for one in result.phases:
        gap = one.change_seconds
        gap = Interval(gap.mean / length, gap.low / length, gap.high / length)
        sides = (f"{time / length:.2f}" for time in (one.a_seconds, one.b_seconds))
        rows.append([spoken(one.phase), *sides, f"{gap.mean:+.2f}", f"{gap.low:+.2f} to {gap.high:+.2f}"])
        intervals.append((spoken(one.phase), gap))
    yield Table([f"phase, in {unit}", "A", "B", "change", "interval"], rows, "<>>>>")
    yield Figure(interval_plot(intervals, f"B minus A, {unit}"), "The phases' changes add up to the whole.")
    if not result.settings.whole_epochs:
        series, counted = [], _counted(result)
        for side in "ab":
            columns = zip(*(getattr(one, side).seconds for one in counted), strict=False)
            means = [(n, fmean(column) / length) for n, column in enumerate(columns, counted[0].first_step)]
            series.append(Series(side.upper(), side, means))
        yield Figure(line_plot(series, "step", unit), "Each step's mean over the rounds. A stall is a peak.")


def _counted(result: Comparison) -> list[Round]:
    return [one for number, one in enumerate(result.rounds, 1) if number not in result.disturbed_rounds]


def _method(result: Comparison) -> Paragraph:
    facts, settings = result.b.facts, result.settings
    work = "one epoch" if settings.whole_epochs else f"{len(result.rounds[0].a.seconds)} steps"
    parts: list[Part] = [
        f"{len(result.rounds)} rounds of {work} a side, in {duration(result.elapsed_seconds)}; "
    ]
    parts.append(f"{CONFIDENCE:.0%} intervals. ")
    if left_out := [
        f"{n} ({math.expm1(result.rounds[n - 1].log_ratio):+.0%})" for n in result.disturbed_rounds
    ]:
        parts.append(f"Left out as disturbed: round {', '.join(left_out)}. ")
    if any(one.threads_slept for one in result.rounds):
        parts.append("The cores were crowded, so idle threads were made to sleep and not spin. ")
    if settings.command:
        return note(*parts, f"{processor(facts)}. Command: ", Code(shlex.join(settings.command)))
    parts.append(
        f"{processor(facts)}; correlation backend {facts['backend']}, kernel {facts['kernel_hash']}. "
    )
    if settings.overrides:
        return note(*parts, "Overrides: ", Code(" ".join(settings.overrides)), ".")
    return note(*parts, "The default recipe.")
