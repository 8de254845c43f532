"""A torch.profiler trace, whose steps and phases are ranges named "step" and "phase: NAME"."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Event = dict[str, Any]  # its times, "ts" and "dur", are in microseconds
_LAUNCHES = ("cuda_runtime", "cuda_driver")
_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")


class Trace:
    def __init__(self, path: Path) -> None:
        self._events: defaultdict[str, list[Event]] = defaultdict(list)
        for event in json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]:
            self._events[event.get("cat", "")].append(event)
        self.ranges, self.calls = self._events["user_annotation"], self._events["cpu_op"]
        self.steps = Spans(e for e in self.ranges if e["name"] == "step")
        self.phases = Spans(e for e in self.ranges if e["name"].startswith("phase: "))
        self.operators = ThreadSpans(
            e for e in self.calls if "::" in e["name"] and "autograd::" not in e["name"]
        )
        memory = (e for e in self._events["cpu_instant_event"] if e["name"] == "[memory]")
        self.allocations = [e for e in memory if e["args"]["Bytes"] > 0]

    def phase_at(self, event: Event) -> str:
        phase = self.phases.around(event)
        return "other" if phase is None else phase["name"].removeprefix("phase: ")

    def device_work(self) -> Iterator[tuple[int, Event, float]]:
        """For each kernel or copy: the step and the call that launched it, and its seconds."""
        launches = self.steps.within(event for kind in _LAUNCHES for event in self._events[kind])
        launched = {event["args"].get("correlation"): (step, event) for step, event in launches}
        for work in (event for kind in _DEVICE_WORK for event in self._events[kind]):
            if found := launched.get(work["args"].get("correlation")):
                yield *found, work["dur"] / 1e6


class Spans:
    """The outermost of some nested events."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.events: list[Event] = []
        for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
            if not self.events or event["ts"] >= self.events[-1]["ts"] + self.events[-1]["dur"]:
                self.events.append(event)
        self._starts = [event["ts"] for event in self.events]

    def around(self, event: Event) -> Event | None:
        return next((self.events[index] for index, _ in self.within([event])), None)

    def within(self, events: Iterable[Event]) -> Iterable[tuple[int, Event]]:
        """Yields each event that begins in a span, after that span's index."""
        for event in events:
            index = bisect_right(self._starts, event["ts"]) - 1
            if index >= 0 and event["ts"] <= self._starts[index] + self.events[index]["dur"]:
                yield index, event


class ThreadSpans:
    """The outermost of some nested events, on each thread."""

    def __init__(self, events: Iterable[Event]) -> None:
        by_thread = defaultdict(list)
        for event in events:
            by_thread[event["tid"]].append(event)
        self._spans = {thread: Spans(found) for thread, found in by_thread.items()}
        self.events = [event for spans in self._spans.values() for event in spans.events]

    def around(self, event: Event) -> Event | None:
        return self._spans[event["tid"]].around(event) if event["tid"] in self._spans else None
