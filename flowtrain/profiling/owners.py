"""The cost of each module, and of each of a script's own autograd.Functions, in a trace."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from flowtrain.profiling.operators import Operators, Place, add_up
from flowtrain.profiling.trace import Event, ThreadSpans, Trace

_MODULE, _NODE = "module: ", "autograd::engine::evaluate_function: "
_GAP = 0.01  # microseconds between two pieces, so that rounding cannot make them overlap


def read_functions(trace: Trace, names: Sequence[str]) -> Operators:
    """`names` are those of the classes. A function's calls are the operators that it calls."""
    titles = {name + suffix: name for suffix in ("Backward", "") for name in names}
    spans = (event | {"name": titles[event["name"]]} for event in trace.calls if event["name"] in titles)
    return _costs(trace, ThreadSpans(spans))


def read_modules(trace: Trace) -> Operators:
    """A module's cost leaves out the modules inside it. Modules are ranges named "module: NAME"."""
    ranges = [
        e | {"name": e["name"].removeprefix(_MODULE)} for e in trace.ranges if e["name"].startswith(_MODULE)
    ]
    forward = ThreadSpans(_innermost(ranges))
    # A node of the backward pass has the number of the last forward call before it was made.
    makers = {}
    for call in sorted(trace.calls, key=lambda event: event["ts"]):
        if (
            "Sequence number" in call["args"]
            and not call["args"].get("Fwd thread id")
            and trace.phase_at(call) != "backward"
        ):
            makers[call["args"]["Sequence number"]] = forward.around(call)
    nodes = (
        (e, makers.get(e["args"].get("Sequence number"))) for e in trace.calls if e["name"].startswith(_NODE)
    )
    backward = [node | {"name": maker["name"]} for node, maker in nodes if maker]
    return _costs(trace, ThreadSpans(_innermost([*ranges, *backward])))


def _costs(trace: Trace, spans: ThreadSpans) -> Operators:
    def owner(event: Event) -> Place | None:
        span = spans.around(event)
        return Place(trace.phase_at(span), span["name"], None) if span else None

    costs = add_up(trace, owner, names_operators=True)
    for step, span in trace.steps.within(spans.events):
        costs[Place(trace.phase_at(span), span["name"], None)].host_seconds[step] += span["dur"] / 1e6
    return Operators(len(trace.steps.events), dict(costs), [])


def _innermost(events: Iterable[Event]) -> Iterator[Event]:
    """Cuts nested events into pieces that do not overlap, each named for the innermost."""
    edges: defaultdict[int, list[tuple[float, int, float, int, str]]] = defaultdict(list)
    for number, event in enumerate(events):
        if event["dur"] > 0:
            edges[event["tid"]] += [(event["ts"], 1, -event["dur"], number, event["name"])]
            edges[event["tid"]] += [(event["ts"] + event["dur"], 0, 0, number, "")]
    for thread, found in edges.items():
        opened: dict[int, str] = {}
        since = 0.0
        for time, opens, _, number, name in sorted(found):
            if opened and time - since > _GAP:
                yield {
                    "name": next(reversed(opened.values())),
                    "tid": thread,
                    "ts": since,
                    "dur": time - since - _GAP,
                }
            since = time
            if opens:
                opened[number] = name
            else:
                del opened[number]
