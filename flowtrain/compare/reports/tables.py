"""Tables of operators and of settings."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from flowtrain.compare.attribution import OperatorChange
from flowtrain.compare.differences import ABSENT, Difference
from flowtrain.compare.reports.document import Block, Code, Part, Table, listing, note
from flowtrain.profiling.operators import OUTSIDE
from flowtrain.profiling.phases import spoken
from flowtrain.units import size

_MOST_OPERATORS, _MOST_SHAPES = 8, 8


def operator_blocks(operators: Sequence[OperatorChange], on_gpu: bool) -> Iterator[Block]:
    changed = [one for one in operators if one.time_changed or one.work_changed]
    shown = changed[:_MOST_OPERATORS]
    shown += [one for one in operators if one.operator.startswith("correlation") and one not in shown]
    rows = []
    for one in shown:
        rows.append(_row(one.operator, spoken(one.phase), one))
        for level in one.levels if one in changed else []:
            if level.work_changed or level.time_changed or one.operator.startswith("correlation"):
                rows.append(
                    _row("  no level" if level.level is None else f"  level {level.level}", "", level)
                )
    count = sum(one.work_changed for one in operators)
    if count:
        exact = f"Calls, shapes or allocations differ for {count} operator{'s' * (count > 1)}."
    else:
        count = sum(one.operator != OUTSIDE for one in operators)
        exact = f"All {count} operators have the same calls, shapes and allocations."
    more = f" {len(changed) - _MOST_OPERATORS} smaller changes are in the JSON report."
    yield note(
        exact,
        f" Their times{', on the GPU,' * on_gpu} are from one profiled pair, and * marks a clear change.",
        more if len(changed) > _MOST_OPERATORS else "",
    )
    if rows:
        yield Table(["operator, a step", "phase", "calls", "allocated", "A ms", "B ms", ""], rows, "<<>>>><")
    shapes: list[list[Part]] = [
        [one.operator, spoken(one.phase), f"{sign * calls:+g}", shape or "no tensor with a shape"]
        for one in changed
        for sign, side in zip((-1, 1), one.shapes, strict=True)
        for shape, calls in list(side.items())[:2]
    ]
    if shapes:
        yield Table(["operator", "phase", "calls in B", "with inputs"], shapes[:_MOST_SHAPES], "<<><")


def owner_table(title: str, changes: Sequence[OperatorChange]) -> Iterator[Table]:
    """Of the modules or functions that changed."""
    changed = [one for one in changes if one.time_changed or one.work_changed][:_MOST_OPERATORS]
    rows = [[Code(one.operator), *_row("", spoken(one.phase), one)[1:]] for one in changed]
    if rows:
        yield Table(
            [f"{title}, a step", "phase", "operators", "allocated", "A ms", "B ms", ""], rows, "<<>>>><"
        )


def _row(name: str, phase: str, change: OperatorChange) -> list[Part]:
    (calls_a, calls_b), (bytes_a, bytes_b) = change.calls, change.allocated_bytes
    calls = f"{calls_a:g}" if calls_a == calls_b else f"{calls_a:g} -> {calls_b:g}"
    allocated = size(bytes_a)
    if bytes_a != bytes_b:
        allocated += f" {'+' if bytes_b > bytes_a else '-'} {size(abs(bytes_b - bytes_a))}"
    times = (f"{1000 * seconds:.2f}" for seconds in change.seconds)
    return [
        name,
        phase,
        "" if change.operator == OUTSIDE else calls,
        allocated,
        *times,
        "*" * change.time_changed,
    ]


def difference_table(differences: Sequence[Difference], if_none: str, title: str = "") -> Iterator[Block]:
    rows = [[Code(one.key), _value(one.a), _value(one.b)] for one in differences]
    yield Table([title, "A", "B"], rows, "<<<") if rows else note(if_none)


def package_blocks(packages: Sequence[Difference]) -> Iterator[Block]:
    """Two environments often differ by dozens of tools, which must not bury the changed versions."""
    versions = [one for one in packages if ABSENT not in (one.a, one.b)]
    if versions or not packages:
        yield from difference_table(versions, "Both sides have the same packages.", "package")
    only_a, only_b = ([one.key for one in packages if getattr(one, other) == ABSENT] for other in "ba")
    for side, names in (("A", only_a), ("B", only_b)):
        if names:
            yield note(f"Only {side} has ", *listing(names), ".")


def _value(value: Any) -> Code:
    return Code(value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False))
