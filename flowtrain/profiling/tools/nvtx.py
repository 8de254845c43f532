"""NVTX ranges for Nsight Systems, with the window as its capture range."""

from pathlib import Path

import torch

from flowtrain.profiling.tools.base import UNAVAILABLE, Ranges, Tool


class Nvtx(Tool):
    def __init__(self, device: torch.device) -> None:
        self._ranges = Ranges(torch.cuda.nvtx.range) if device.type == "cuda" else None

    def start(self) -> None:
        if self._ranges:
            torch.cuda.profiler.start()

    def begin_step(self) -> None:
        if self._ranges:
            self._ranges.begin_step()

    def begin_phase(self, phase: str) -> None:
        if self._ranges:
            self._ranges.begin_phase(phase)

    def stop(self) -> None:
        if self._ranges:
            self._ranges.close()
            torch.cuda.synchronize()  # or the capture would end before the last step's kernels
            torch.cuda.profiler.stop()

    def report(self, folder: Path, steps: int) -> str:
        if not self._ranges:
            return f"NVTX ranges: {UNAVAILABLE}, as the run is not on a GPU"
        return "NVTX ranges were marked; `nsys profile --capture-range=cudaProfilerApi` records them"
