"""torch.profiler: a trace for Perfetto, and the costliest operators."""

from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from flowtrain.columns import align
from flowtrain.profiling.operators import OUTSIDE, read_operators
from flowtrain.profiling.phases import spoken
from flowtrain.profiling.tools.base import UNAVAILABLE, Ranges, Tool
from flowtrain.profiling.trace import Trace
from flowtrain.units import size

_ROWS = 12


class TorchTrace(Tool):
    def __init__(self, device: torch.device) -> None:
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if device.type == "cuda" else [])]
        self._profiler = profile(activities=activities, record_shapes=True, profile_memory=True)
        self._ranges = Ranges(record_function)

    def start(self) -> None:
        self._profiler.start()

    def begin_step(self) -> None:
        self._ranges.begin_step()

    def begin_phase(self, phase: str) -> None:
        self._ranges.begin_phase(phase)

    def stop(self) -> None:
        self._ranges.close()
        self._profiler.stop()

    def report(self, folder: Path, steps: int) -> str:
        trace = folder / "trace.json"
        self._profiler.export_chrome_trace(str(trace))
        operators = read_operators(Trace(trace), levels={})
        costs = {(place.operator, place.phase): cost for place, cost in operators.costs.items()}
        on_device = operators.on_device
        ranked = sorted(
            costs, key=lambda key: -sum(costs[key].device_seconds if on_device else costs[key].host_seconds)
        )
        rows = [["operator, a step", "phase", "calls", "allocated", "CPU ms", "GPU ms"]]
        for rank, (name, phase) in enumerate(ranked):
            if rank < _ROWS or name.startswith("correlation"):
                cost = costs[name, phase]
                host, device = (
                    f"{1000 * sum(times) / steps:.2f}" for times in (cost.host_seconds, cost.device_seconds)
                )
                calls = "" if name == OUTSIDE else f"{cost.calls / steps:g}"
                allocated = size(cost.allocated_bytes / steps)
                rows.append(
                    [name, spoken(phase), calls, allocated, host, device if on_device else UNAVAILABLE]
                )
        return "\n".join([*align(rows, "<<>>>>"), f"Perfetto opens {trace}"])
