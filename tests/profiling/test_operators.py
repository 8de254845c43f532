import json

import pytest

from flowtrain.profiling.operators import OUTSIDE, Place, level_sizes, read_operators
from flowtrain.profiling.owners import read_functions, read_modules
from flowtrain.profiling.trace import Trace


def event(kind, name, start, length=0, thread=1, **arguments):
    return {"cat": kind, "name": name, "ts": start, "dur": length, "tid": thread, "args": arguments}


def test_a_gpu_trace_charges_kernels_and_memory_to_the_outermost_operator(tmp_path):
    """On a GPU backward has its own thread, and a kernel may run after its step has ended."""
    image = {"Input Dims": [[2, 8, 16, 32], [8, 8, 3, 3]]}
    events = [
        event("cpu_op", "aten::early", 0, 5),
        event("user_annotation", "step", 10, 100),
        event("user_annotation", "phase: backward", 20, 80),
        event("gpu_user_annotation", "step", 30, 200, thread=7),
        event("cpu_op", "autograd::engine::evaluate_function: X", 25, 70, thread=2),
        event("cpu_op", "flowtrain::correlation_backward", 30, 50, thread=2, **image),
        event("cpu_op", "aten::empty", 31, 4, thread=2),
        event("cpu_instant_event", "[memory]", 32, thread=2, Bytes=512),
        event("cpu_instant_event", "[memory]", 70, thread=2, Bytes=-512),
        event("cuda_driver", "cuLaunchKernel", 40, 5, thread=2, correlation=9),
        event("kernel", "tiled_backward", 150, 300, thread=7, correlation=9),
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    costs = read_operators(Trace(tmp_path / "trace.json"), level_sizes([64, 128], 4)).costs
    correlation = Place("backward", "correlation backward", 2)
    microseconds = {place: 1e6 * cost.host_seconds[0] for place, cost in costs.items()}
    assert microseconds == pytest.approx(
        {correlation: 50, Place("backward", OUTSIDE, None): 30, Place("other", OUTSIDE, None): 20}
    )
    assert (costs[correlation].calls, costs[correlation].allocated_bytes) == (1, 512)
    assert costs[correlation].device_seconds == [pytest.approx(300e-6)]


def test_levels_follow_the_enlarged_frames():
    assert level_sizes([100, 130], 2) == {(100, 130): 0, (100, 132): 0, (50, 66): 1, (25, 33): 2}


def test_a_module_is_charged_its_own_time_and_the_backward_pass_of_its_operators(tmp_path):
    made = {"Sequence number": 5}
    events = [
        event("user_annotation", "step", 0, 200),
        event("user_annotation", "phase: forward", 0, 100),
        event("user_annotation", "module: block", 10, 80),
        event("cpu_op", "aten::detach", 12, 2, **made),  # makes no node, so the number is still free
        event("user_annotation", "module: block.gate", 20, 30),
        event("cpu_op", "Swish", 25, 20, **made),
        event("user_annotation", "phase: backward", 100, 100),
        event("cpu_op", "autograd::engine::evaluate_function: SwishBackward", 110, 60, thread=2, **made),
        event("cpu_op", "SwishBackward", 112, 50, thread=2, **made),
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    trace = Trace(tmp_path / "trace.json")
    found = read_modules(trace).costs | read_functions(trace, ["Swish"]).costs
    assert {place[:2]: round(1e6 * cost.host_seconds[0]) for place, cost in found.items()} == {
        ("forward", "block"): 50,
        ("forward", "block.gate"): 30,
        ("backward", "block.gate"): 60,
        ("forward", "Swish"): 20,
        ("backward", "Swish"): 50,
    }


def test_a_correlations_options_are_read_from_the_trace_of_any_revision(tmp_path):
    def call(start, *options):
        arguments = {"Input Dims": [[1, 2, 4, 4]], "Concrete Inputs": ["", "", *options, "", "False"]}
        return event("cpu_op", "flowtrain::correlation", start, 1, **arguments)

    calls = call(1, "4", "1"), call(3, "[4, 4]", "[1, 1]"), call(5, "[0, 40]", "[2, 2]")
    events = [event("user_annotation", "step", 0, 10), *calls]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    found = read_operators(Trace(tmp_path / "trace.json"), {}).correlations
    assert [(one["radius"], one["dilation"]) for one in found] == [(4, 1), ([0, 40], 2)]
