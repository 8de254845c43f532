"""Read a torch.profiler trace into the cost of each operator, by phase and pyramid level."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

OUTSIDE = "outside operators"  # Python, NumPy, OpenCV, files and waiting
_NAMES = {
    "flowtrain::correlation": "correlation forward",
    "flowtrain::correlation_backward": "correlation backward",
}
_LAUNCHES = ("cuda_runtime", "cuda_driver")
_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
_Event = dict[str, Any]


class Place(NamedTuple):
    phase: str
    operator: str
    level: int | None  # None where no input has a level's size


@dataclass
class Cost:
    """Over all the steps. An operator includes those that it calls."""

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


def read_operators(trace: Path, levels: dict[tuple[int, ...], int]) -> Operators:
    """Counts what lies in ranges named "step", whose phases are ranges named "phase: NAME"."""
    events: defaultdict[str, list[_Event]] = defaultdict(list)
    for event in json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"]:
        events[event.get("cat", "")].append(event)
    steps = _Spans(e for e in events["user_annotation"] if e["name"] == "step")
    phases = _Spans(e for e in events["user_annotation"] if e["name"].startswith("phase: "))
    by_thread = defaultdict(list)
    for event in filter(_is_operator, events["cpu_op"]):
        by_thread[event["tid"]].append(event)
    operators = {thread: _Spans(found) for thread, found in by_thread.items()}
    count = len(steps.events)
    costs: defaultdict[Place, Cost] = defaultdict(lambda: Cost([0.0] * count, [0.0] * count))

    def phase_at(event: _Event) -> str:
        phase = phases.around(event)
        return "other" if phase is None else phase["name"].removeprefix("phase: ")

    def charge(event: _Event) -> Cost:
        """Of the operator that `event` is, or happens in."""
        phase = phase_at(event)
        operator = operators[event["tid"]].around(event) if event["tid"] in operators else None
        if operator is None:
            return costs[Place(phase, OUTSIDE, None)]
        name = _NAMES.get(operator["name"], operator["name"].removeprefix("aten::"))
        return costs[Place(phase, name, None if phase == "optimizer" else _level(operator, levels))]

    for step, event in enumerate(steps.events):
        costs[Place("other", OUTSIDE, None)].host_seconds[step] += event["dur"] / 1e6
    for step, event in steps.within(phases.events):
        costs[Place(phase_at(event), OUTSIDE, None)].host_seconds[step] += event["dur"] / 1e6
        costs[Place("other", OUTSIDE, None)].host_seconds[step] -= event["dur"] / 1e6
    correlations = []
    for step, event in steps.within(e for spans in operators.values() for e in spans.events):
        cost = charge(event)
        cost.calls += 1
        cost.shapes[_describe_inputs(event)] += 1
        cost.host_seconds[step] += event["dur"] / 1e6
        costs[Place(phase_at(event), OUTSIDE, None)].host_seconds[step] -= event["dur"] / 1e6
        if event["name"] == "flowtrain::correlation" and (call := _call(event, levels)) not in correlations:
            correlations.append(call)
    for _, event in steps.within(e for e in events["cpu_instant_event"] if e["name"] == "[memory]"):
        charge(event).allocated_bytes += max(0, event["args"]["Bytes"])
    # The device's work is charged to the operator that launched it.
    launches = steps.within(event for kind in _LAUNCHES for event in events[kind])
    launched = {event["args"].get("correlation"): (step, event) for step, event in launches}
    for work in (event for kind in _DEVICE_WORK for event in events[kind]):
        if found := launched.get(work["args"].get("correlation")):
            charge(found[1]).device_seconds[found[0]] += work["dur"] / 1e6
    return Operators(count, dict(costs), correlations)


class _Spans:
    """The outermost of some nested events."""

    def __init__(self, events: Iterable[_Event]) -> None:
        self.events: list[_Event] = []
        for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
            if not self.events or event["ts"] >= self.events[-1]["ts"] + self.events[-1]["dur"]:
                self.events.append(event)
        self._starts = [event["ts"] for event in self.events]

    def around(self, event: _Event) -> _Event | None:
        return next((self.events[index] for index, _ in self.within([event])), None)

    def within(self, events: Iterable[_Event]) -> Iterable[tuple[int, _Event]]:
        """Those that begin in a span, with its index."""
        for event in events:
            index = bisect_right(self._starts, event["ts"]) - 1
            if index >= 0 and event["ts"] <= self._starts[index] + self.events[index]["dur"]:
                yield index, event


def _is_operator(event: _Event) -> bool:
    return "::" in event["name"] and "autograd::" not in event["name"]


def _input_shapes(event: _Event) -> list[list[int]]:
    shapes: list[list[int]] = []
    for dims in event["args"].get("Input Dims", []):
        shapes += dims if dims and isinstance(dims[0], list) else [dims]
    return [shape for shape in shapes if shape]


def _describe_inputs(event: _Event) -> str:
    shapes = ["x".join(map(str, shape)) for shape in _input_shapes(event)]
    text = ", ".join(shapes[:4]) + (f" and {len(shapes) - 4} more" if len(shapes) > 4 else "")
    kind = next(iter(event["args"].get("Input type", [])), "").removeprefix("c10::").lower()
    return f"{kind} {text}" if kind in ("half", "bfloat16", "double") else text


def _level(event: _Event, levels: dict[tuple[int, ...], int]) -> int | None:
    images = (shape for shape in _input_shapes(event) if len(shape) >= 3)
    sizes = (tuple(size) for shape in images for size in (shape[-2:], shape[-3:-1]))
    return next((levels[size] for size in sizes if size in levels), None)


def _call(event: _Event, levels: dict[tuple[int, ...], int]) -> dict[str, Any]:
    radius, dilation = map(int, event["args"]["Concrete Inputs"][2:4])
    shape = _input_shapes(event)[0]
    return {"shape": shape, "radius": radius, "dilation": dilation, "level": _level(event, levels)}
