"""Marks in time, on the host's clock or in a GPU's queue of work."""

import time
from typing import Any, Protocol

import torch


class Timeline(Protocol):
    def mark(self) -> Any: ...

    def has_passed(self, mark: Any) -> bool: ...

    def wait_for(self, mark: Any) -> None: ...

    def seconds_between(self, start: Any, end: Any) -> float: ...


class HostTimeline:
    def mark(self) -> float:
        return time.perf_counter()

    def has_passed(self, mark: float) -> bool:
        return True

    def wait_for(self, mark: float) -> None:
        pass

    def seconds_between(self, start: float, end: float) -> float:
        return end - start


class CudaTimeline:
    """The host runs ahead of a GPU, so its clock would charge the work to whichever phase waits."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def mark(self) -> torch.cuda.Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def has_passed(self, mark: torch.cuda.Event) -> bool:
        return mark.query()

    def wait_for(self, mark: torch.cuda.Event) -> None:
        mark.synchronize()

    def seconds_between(self, start: torch.cuda.Event, end: torch.cuda.Event) -> float:
        return start.elapsed_time(end) / 1000


def timeline_for(device: torch.device) -> Timeline:
    return CudaTimeline(device) if device.type == "cuda" else HostTimeline()
