"""The cost of each operator in a trace, by phase and pyramid level."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowtrain.profiling.trace import Event, Trace

OUTSIDE = "outside operators"  # Python, NumPy, OpenCV, files and waiting
_NAMES = {
    "flowtrain::correlation": "correlation forward",
    "flowtrain::correlation_backward": "correlation backward",
}


class Place(NamedTuple):
    phase: str
    operator: str
    level: int | None  # None where no input has a level's size


@dataclass
class Cost:
    """An operator's cost over all the steps, which includes that of the operators that it calls."""

    host_seconds: list[float]  # for each step
    device_seconds: list[float]
    calls: int = 0
    allocated_bytes: int = 0
    shapes: Counter[str] = field(default_factory=Counter)


@dataclass
class Operators:
    steps: int
    costs: dict[Place, Cost]
    correlations: list[dict[str, Any]]  # the distinct calls: shape, radius, dilation and level

    @property
    def on_device(self) -> bool:
        return any(any(cost.device_seconds) for cost in self.costs.values())


def level_sizes(crop: Sequence[int], coarsest: int) -> dict[tuple[int, ...], int]:
    """The level of each (height, width). Frames are first enlarged until the coarsest level divides them."""
    height, width = (-(-side // 2**coarsest) * 2**coarsest for side in crop)
    return {tuple(crop): 0} | {(height >> level, width >> level): level for level in range(coarsest + 1)}


def read_operators(trace: Trace, levels: dict[tuple[int, ...], int]) -> Operators:
    def owner(event: Event) -> Place:
        phase, operator = trace.phase_at(event), trace.operators.around(event)
        if operator is None:
            return Place(phase, OUTSIDE, None)
        name = _NAMES.get(operator["name"], operator["name"].removeprefix("aten::"))
        return Place(phase, name, None if phase == "optimizer" else _level(operator, levels))

    costs = add_up(trace, owner)
    for step, event in trace.steps.within(trace.operators.events):
        costs[owner(event)].host_seconds[step] += event["dur"] / 1e6
        costs[Place(trace.phase_at(event), OUTSIDE, None)].host_seconds[step] -= event["dur"] / 1e6
    for step, event in enumerate(trace.steps.events):
        costs[Place("other", OUTSIDE, None)].host_seconds[step] += event["dur"] / 1e6
    for step, event in trace.steps.within(trace.phases.events):
        costs[Place(trace.phase_at(event), OUTSIDE, None)].host_seconds[step] += event["dur"] / 1e6
        costs[Place("other", OUTSIDE, None)].host_seconds[step] -= event["dur"] / 1e6
    calls = [
        _call(e, levels)
        for _, e in trace.steps.within(trace.operators.events)
        if e["name"] == "flowtrain::correlation"
    ]
    return Operators(
        len(trace.steps.events), dict(costs), [one for n, one in enumerate(calls) if one not in calls[:n]]
    )


def add_up(
    trace: Trace, owner: Callable[[Event], Place | None], names_operators: bool = False
) -> defaultdict[Place, Cost]:
    """The calls, shapes, allocations and device time of each owner. The host's time is left to the caller."""
    count = len(trace.steps.events)
    costs: defaultdict[Place, Cost] = defaultdict(lambda: Cost([0.0] * count, [0.0] * count))
    for _, event in trace.steps.within(trace.operators.events):
        if place := owner(event):
            name = f"{event['name'].removeprefix('aten::')} " * names_operators
            costs[place].calls += 1
            costs[place].shapes[(name + _describe_inputs(event)).strip()] += 1
    for _, event in trace.steps.within(trace.allocations):
        if place := owner(event):
            costs[place].allocated_bytes += event["args"]["Bytes"]
    for step, launch, seconds in trace.device_work():
        if place := owner(launch):
            costs[place].device_seconds[step] += seconds
    return costs


def _input_shapes(event: Event) -> list[list[int]]:
    shapes: list[list[int]] = []
    for dims in event["args"].get("Input Dims", []):
        shapes += dims if dims and isinstance(dims[0], list) else [dims]
    return [shape for shape in shapes if shape]


def _describe_inputs(event: Event) -> str:
    shapes = ["x".join(map(str, shape)) for shape in _input_shapes(event)]
    text = ", ".join(shapes[:4]) + (f" and {len(shapes) - 4} more" if len(shapes) > 4 else "")
    kind = next(iter(event["args"].get("Input type", [])), "").removeprefix("c10::").lower()
    return f"{kind} {text}" if kind in ("half", "bfloat16", "double") else text


def _level(event: Event, levels: dict[tuple[int, ...], int]) -> int | None:
    images = (shape for shape in _input_shapes(event) if len(shape) >= 3)
    sizes = (tuple(size) for shape in images for size in (shape[-2:], shape[-3:-1]))
    return next((levels[size] for size in sizes if size in levels), None)


def _int_or_pair(text: str) -> int | list[int]:
    """A trace has "4" or "[4, 4]", depending on its revision. Every revision's layer takes an int."""
    value = json.loads(text)
    return value[0] if isinstance(value, list) and value[0] == value[1] else value


def _call(event: Event, levels: dict[tuple[int, ...], int]) -> dict[str, Any]:
    radius, dilation = map(_int_or_pair, event["args"]["Concrete Inputs"][2:4])
    shape = _input_shapes(event)[0]
    return {"shape": shape, "radius": radius, "dilation": dilation, "level": _level(event, levels)}
