import json

import pytest

from flowtrain.profiling.operators import OUTSIDE, Place, level_sizes, read_operators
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
