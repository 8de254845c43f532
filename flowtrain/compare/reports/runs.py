"""The report on two recorded runs."""

from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from flowtrain.compare.reports.document import (
    Block,
    Code,
    Command,
    Document,
    Figure,
    Heading,
    Paragraph,
    Table,
    note,
)
from flowtrain.compare.reports.plots import Series, line_plot
from flowtrain.compare.reports.tables import difference_table
from flowtrain.compare.runs import RunsComparison, RunSummary
from flowtrain.profiling.phases import spoken
from flowtrain.profiling.records import HELD_OUT
from flowtrain.units import duration, size, time_unit

_MOST_LISTED = 4


def report_runs(result: RunsComparison) -> Document:
    return Document("flowtrain compare: two recorded runs", list(_blocks(result)))


def _blocks(result: RunsComparison) -> Iterator[Block]:
    sides = {"A": result.a, "B": result.b}
    yield Table(
        ["", "", ""], [[name, Code(run.folder), Code(_origin(run))] for name, run in sides.items()], "<<<"
    )
    unit, length = time_unit(result.a.usual_seconds)
    yield Paragraph(
        [
            f"A usual one takes {result.a.usual_seconds / length:.1f} {unit} in A and "
            f"{result.b.usual_seconds / length:.1f} {unit} in B ({result.change:+.1%}). Each run is one "
            "observation, with its own day and machine, so this does not show a cause."
        ],
        "Epochs:",
    )
    yield _totals(result)
    series = [
        Series(
            name,
            name.lower(),
            [(e["epoch"], time / length) for e, time in zip(run.epochs, run.epoch_seconds, strict=True)],
        )
        for name, run in sides.items()
    ]
    yield Figure(
        line_plot(series, "epoch", unit), "Each epoch's time, with warm-up counted as ordinary steps."
    )

    yield Heading("Phases of a usual epoch")
    rows = []
    for phase in result.a.phase_seconds | result.b.phase_seconds:
        a, b = (run.phase_seconds.get(phase, 0) / length for run in sides.values())
        if a or b or phase != "rank_wait":
            rows.append([spoken(phase), f"{a:.2f}", f"{b:.2f}", f"{b - a:+.2f}"])
    yield Table([f"phase, in {unit}", "A", "B", "change"], rows, "<>>>")

    yield Heading("Drift and stalls")
    for name, run in sides.items():
        yield Paragraph([" ".join(_unevenness(run)) or "None seen."], f"{name}:")
    yield Heading("Losses")
    yield from _losses(result)
    yield Heading("Config, hardware and versions")
    yield from difference_table(result.differences, "Nothing that both runs recorded differs.")
    yield Heading("To settle it")
    yield from _next_step(result)


def _origin(run: RunSummary) -> str:
    commit = f"commit {str(run.commit)[:9]}" if run.commit else "no commit recorded"
    return commit + (", with uncommitted changes" if run.dirty else "")


def _totals(result: RunsComparison) -> Table:
    def usual(run: RunSummary, figure: Callable[[dict[str, Any]], float]) -> float:
        return median(map(figure, run.epochs))

    def steps(run: RunSummary) -> str:
        times = (median(epoch["step_seconds"][rank] for epoch in run.epochs) for rank in ("p50", "p99"))
        return " / ".join(f"{1000 * time:.0f}" for time in times) + " ms"

    def gpu_memory(run: RunSummary) -> str:
        peak = max(epoch.get("peak_device_memory_bytes") or 0 for epoch in run.epochs)
        return size(peak) if peak else "unavailable"

    figures: dict[str, Callable[[RunSummary], str]] = {
        "epochs": lambda run: str(len(run.epochs)),
        "steps an epoch": lambda run: f"{max(epoch['steps'] for epoch in run.epochs):,}",
        "shortest epoch": lambda run: duration(min(run.epoch_seconds)),
        "longest epoch": lambda run: duration(max(run.epoch_seconds)),
        "step, p50 / p99": steps,
        "CPU time an epoch": lambda run: duration(usual(run, lambda epoch: epoch["cpu_seconds"])),
        "peak memory": lambda run: size(max(epoch["peak_memory_bytes"] for epoch in run.epochs)),
        "peak GPU memory": gpu_memory,
    }
    return Table(["", "A", "B"], [[name, of(result.a), of(result.b)] for name, of in figures.items()], "<>>")


def _unevenness(run: RunSummary) -> Iterator[str]:
    if interrupted := [str(epoch["epoch"]) for epoch in run.epochs if epoch.get("interrupted")]:
        yield f"It was interrupted in epoch {', '.join(interrupted)}."
    if run.drift:
        yield f"Its steps drift by {run.drift:+.1%} from the first third of the run to the last."
    for epoch, slow in list(run.slow_epochs.items())[:_MOST_LISTED]:
        yield f"Epoch {epoch} took {slow.describe()}."
    if len(run.slow_epochs) > _MOST_LISTED:
        yield f"{len(run.slow_epochs) - _MOST_LISTED} more epochs were slow."
    if run.stalled_epochs:
        stalled = (epoch for epoch in run.epochs if epoch["epoch"] in run.stalled_epochs)
        worst = max(stalled, key=lambda epoch: epoch["step_seconds"]["max"])
        longest, usual = (1000 * worst["step_seconds"][rank] for rank in ("max", "p50"))
        yield (
            f"Steps stalled in {len(run.stalled_epochs)} of {len(run.epochs)} epochs; the longest, in epoch "
            f"{worst['epoch']}, took {longest:,.0f} ms against {usual:,.0f}."
        )


def _losses(result: RunsComparison) -> Iterator[Block]:
    sides = (result.a.epochs, result.b.epochs)
    by_step = [
        {epoch["step"]: epoch for epoch in side if epoch["train"]["loss"] is not None} for side in sides
    ]
    if not all(by_step):
        yield note("One of the runs skipped every step, so it has no loss.")
        return
    shared, unequal = result.shared_steps, result.first_unequal_loss_step
    if not shared:
        yield note("The runs' epochs never end at the same step, so the table has each one's last.")
    elif unequal is None:
        yield note("The mean loss is identical in every epoch that both have.")
    else:
        yield note(
            f"The mean loss first differs in the epoch that ends at step {unequal:,}. "
            "Training magnifies rounding, so that alone is no sign of a fault."
        )
    rows = []
    for name, epochs in zip("AB", by_step, strict=True):
        epoch = epochs[max(shared or epochs)]
        validation = f"{epoch['validation']['epe']:.4f}" if epoch["validation"] else "none"
        if (validated_on := epoch.get("validated_on")) not in (HELD_OUT, None):
            validation += f", on {validated_on}"
        train = epoch["train"]
        rows.append([name, f"{epoch['step']:,}", f"{train['loss']:.4f}", f"{train['epe']:.4f}", validation])
    yield Table(["", "at step", "loss", "EPE", "validation EPE"], rows, "<>>>>")
    series = [
        Series(name, name.lower(), [(step, epoch["train"]["loss"]) for step, epoch in epochs.items()])
        for name, epochs in zip("AB", by_step, strict=True)
    ]
    yield Figure(line_plot(series, "step", "loss"), "Each epoch's mean training loss.")


def _next_step(result: RunsComparison) -> Iterator[Block]:
    if result.same_code:
        yield note(
            "Both ran the same code. To see how much the machine and the day alone do, repeat A where B ran:"
        )
    else:
        for name, run in (("A", result.a), ("B", result.b)):
            if run.dirty:
                yield note(
                    f"Make COMMIT_{name} by applying ",
                    Code(f"{run.folder}/uncommitted.patch"),
                    " to its commit.",
                )
            elif not run.commit:
                yield note(f"{name} recorded no commit, so fill in COMMIT_{name}.")
        yield note("Run both revisions in turns on one machine, with A's settings:")
    yield Command(result.command)
