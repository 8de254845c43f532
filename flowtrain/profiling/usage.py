"""CPU time and memory of this process and its loader workers."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil
import torch


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float  # all threads, with the workers
    worker_cpu_seconds: float
    peak_memory_bytes: int  # this process's resident peak since it started
    worker_memory_bytes: int  # the workers' own pages, when read
    peak_device_memory_bytes: int | None  # of tensors on the GPU

    def then(self, later: "Usage") -> "Usage":
        """The usage of this stretch of time and the `later` one together."""
        peaks = [one.peak_device_memory_bytes for one in (self, later)]
        return Usage(
            self.cpu_seconds + later.cpu_seconds,
            self.worker_cpu_seconds + later.worker_cpu_seconds,
            max(self.peak_memory_bytes, later.peak_memory_bytes),
            later.worker_memory_bytes,
            max((peak for peak in peaks if peak is not None), default=None),
        )


class UsageMeter:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._cpu_seconds = _cpu_seconds()

    def read(self) -> Usage:
        """Usage since the last reading."""
        before, self._cpu_seconds = self._cpu_seconds, _cpu_seconds()
        own, workers = (max(0.0, now - then) for now, then in zip(self._cpu_seconds, before, strict=True))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        device_peak = None
        if self._device.type == "cuda":
            in_a_replay = torch.cuda.memory_allocated(self._device) + _graph_scratch_bytes(self._device)
            device_peak = max(torch.cuda.max_memory_allocated(self._device), in_a_replay)
        self.forget_device_peak()
        return Usage(own + workers, workers, peak, sum(_worker_memory_bytes()), device_peak)

    def forget_device_peak(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)


def _graph_scratch_bytes(device: torch.device) -> int:
    """What CUDA graphs keep for their passing tensors. A replay allocates nothing, so no peak shows it."""
    return sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == device.index and any(segment["segment_pool_id"])
    )


def _cpu_seconds() -> tuple[float, float]:
    """The time of this process, and that of its children. os.times() has only those that have ended."""
    times = os.times()
    children = times.children_user + times.children_system
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            children += sum(child.cpu_times()[:4])
    return times.user + times.system, children


def _worker_memory_bytes() -> Iterator[int]:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            # Not the resident size, which counts the pages that a forked worker shares with us again.
            yield child.memory_full_info().uss
