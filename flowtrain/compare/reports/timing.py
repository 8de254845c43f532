"""The report on one command."""

import shlex
from collections.abc import Iterator, Sequence

from flowtrain.compare.reports.document import (
    Block,
    Code,
    Document,
    Figure,
    Heading,
    Paragraph,
    Part,
    Table,
    note,
)
from flowtrain.compare.reports.notes import outside_files, processor
from flowtrain.compare.reports.plots import Series, line_plot
from flowtrain.compare.timing import Spent, Timing
from flowtrain.profiling.operators import OUTSIDE
from flowtrain.profiling.phases import spoken
from flowtrain.units import duration, size, time_unit

_MOST_ROWS, _MOST_STALLS = 10, 8


def report_timing(result: Timing) -> Document:
    return Document("flowtrain time", list(_blocks(result)))


def _blocks(result: Timing) -> Iterator[Block]:
    steps, samples = result.step_seconds, result.samples
    unit, length = time_unit(steps["mean"])
    mean, usual, p90, longest = (f"{steps[key] / length:.1f} {unit}" for key in ("mean", "p50", "p90", "max"))
    yield Paragraph(
        [f"{mean} on average. The median is {usual}, 9 in 10 take under {p90}, and the longest {longest}."],
        "A step:",
    )
    if count := result.facts["steps_per_epoch"]:
        yield Paragraph(
            [f"about {duration(count * steps['mean'])}, for the loader's {count:,} steps."], "An epoch:"
        )
    yield _stalls(result)
    yield from outside_files(result.protected_files, result.new_files)
    rows = [
        [spoken(name), f"{time / length:.2f}", f"{time / steps['mean']:.1%}"]
        for name, time in result.phase_seconds.items()
    ]
    yield Table(["phase", unit, "share"], rows, "<>>")
    points = [(number, time / length) for number, time in enumerate(samples.seconds, result.first_step)]
    yield Figure(
        line_plot([Series("a step", "a", points)], "step", unit), "Each timed step. A stall is a peak."
    )

    yield Heading("Where the time goes")
    on_gpu = samples.peak_device_memory_bytes is not None
    yield note(
        f"These are a step's times{' on the GPU' * on_gpu} under the profiler. "
        "A module's time leaves out the modules inside it."
    )
    yield from _by_pass("module", result.modules)
    yield from _by_pass("autograd.Function", result.functions)
    operators: list[list[Part]] = [
        [
            Code(one.name),
            spoken(one.phase),
            "" if one.name == OUTSIDE else f"{one.calls:g}",
            size(one.allocated_bytes),
            f"{1000 * one.seconds:.2f}",
        ]
        for one in result.operators[:_MOST_ROWS]
    ]
    yield Table(["operator", "phase", "calls", "allocated", "ms"], operators, "<<>>>")

    yield Heading("Method")
    on_device = samples.peak_device_memory_bytes
    memory = size(samples.peak_memory_bytes) + (f", and {size(on_device)} on the GPU" if on_device else "")
    yield note(
        f"Steps {result.first_step} to {result.first_step + len(samples.seconds) - 1} of ",
        Code(shlex.join(result.settings.command)),
        f", in a temporary copy. {processor(result.facts)}; "
        f"torch {result.facts['versions']['torch']}. Peak memory: {memory}.",
    )


def _stalls(result: Timing) -> Paragraph:
    if not (stalls := result.stalls):
        return Paragraph(["none."], "Stalls:", "good")
    lost = sum(one.seconds - result.step_seconds["p50"] for one in stalls) / sum(result.samples.seconds)
    longest = sorted(sorted(stalls, key=lambda one: -one.seconds)[:_MOST_STALLS], key=lambda one: one.step)
    each = "; ".join(
        f"step {one.step}, {1000 * one.seconds:,.0f} ms, in {spoken(one.phase)}" for one in longest
    )
    which = "The longest are" if len(stalls) > len(longest) else "They are" if len(stalls) > 1 else "It is"
    count = f"{len(stalls)} of {len(result.samples.seconds)} steps"
    return Paragraph([f"{count}, costing {lost:.1%} of the time. {which} {each}."], "Stalls:", "unsure")


def _by_pass(title: str, costs: Sequence[Spent]) -> Iterator[Table]:
    times: dict[str, list[float]] = {}
    for one in costs:
        times.setdefault(one.name, [0.0, 0.0])[one.phase == "backward"] += 1000 * one.seconds
    slowest = sorted(times.items(), key=lambda item: -sum(item[1]))[:_MOST_ROWS]
    rows: list[list[Part]] = [
        [Code(name), *(f"{time:.2f}" for time in (*both, sum(both)))] for name, both in slowest
    ]
    if rows:
        yield Table([title, "forward ms", "backward ms", "both"], rows, "<>>>")
