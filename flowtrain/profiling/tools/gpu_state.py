"""A GPU's utilisation, clocks and throttling, sampled through NVML on a thread of its own."""

import json
import threading
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from flowtrain.atomic import write_bytes
from flowtrain.columns import align
from flowtrain.profiling.tools.base import UNAVAILABLE, Tool

_PERIOD_SECONDS = 0.1
_AVERAGING_SECONDS = 1  # NVML's averages look back up to this far
_LEAST_SECONDS = 3
_AVERAGES = ("utilisation_percent", "power_watts")
_FIGURES: dict[str, tuple[str, Callable[[Any, Any], float]]] = {
    "utilisation_percent": ("utilisation, %", lambda nvml, gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu),
    "sm_clock_mhz": ("SM clock, MHz", lambda nvml, gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM)),
    "memory_clock_mhz": (
        "memory clock, MHz",
        lambda nvml, gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
    ),
    "power_watts": ("power, W", lambda nvml, gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
    "temperature_celsius": (
        "temperature, C",
        lambda nvml, gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    ),
}
# NVML's bits for why the clocks are held down. Being idle is one too, and is left out.
_THROTTLES = {
    0x02: "clock setting",
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "thermal (software)",
    0x40: "thermal (hardware)",
    0x80: "power brake",
}


class GpuState(Tool):
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._samples: list[dict[str, Any]] = []
        self._why_not = "the run is not on a GPU"
        self._undisturbed_from = 0.0
        self._done = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._started = time.monotonic()
        if self._device.type != "cuda":
            return
        try:
            self._nvml = nvml = import_module("pynvml")
            nvml.nvmlInit()
            self._gpu = self._find_gpu()
        except ImportError:
            self._why_not = "pip install nvidia-ml-py provides them"
        except nvml.NVMLError as error:
            self._why_not = f"NVML says: {error}"
        else:
            self._thread = threading.Thread(target=self._watch, daemon=True)
            self._thread.start()

    def needs_more_time(self) -> bool:
        return self._thread is not None and self._seconds() < self._undisturbed_from + _LEAST_SECONDS

    def after_other_tools(self) -> None:
        self._undisturbed_from = self._seconds()

    def stop(self) -> None:
        if self._thread:
            self._done.set()
            self._thread.join()
            self._nvml.nvmlShutdown()

    def report(self, folder: Path, steps: int) -> str:
        rows = [["GPU", "least", "mean", "most"]]
        for key, (name, _) in _FIGURES.items():
            values = self._known(key)
            rows.append([name, *(f"{of(values):.0f}" if values else UNAVAILABLE for of in (min, fmean, max))])
        throttling = UNAVAILABLE
        if reasons := self._known("throttled_by"):
            shares = {name: fmean(name in found for found in reasons) for name in _THROTTLES.values()}
            throttling = ", ".join(
                f"{name} in {share:.0%} of samples" for name, share in shares.items() if share
            )
        origin = f"No samples: {self._why_not}"
        if self._samples:
            write_bytes(folder / "gpu.json", json.dumps(self._samples).encode())
            origin = f"{len(self._samples)} samples are in {folder / 'gpu.json'}"
            if self._samples[-1]["seconds"] < self._undisturbed_from + _AVERAGING_SECONDS:
                origin += "; utilisation and power need a run that goes on for over a second"
        return "\n".join([*align(rows, "<>>>"), f"throttling: {throttling or 'none'}", origin])

    def _find_gpu(self) -> Any:
        """By UUID, since NVML's numbering ignores CUDA_VISIBLE_DEVICES."""
        uuid = torch.cuda.get_device_properties(self._device).uuid
        try:
            return self._nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        except self._nvml.NVMLError:
            return self._nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")

    def _watch(self) -> None:
        while not self._samples or not self._done.wait(_PERIOD_SECONDS):
            sample = {key: self._read(figure) for key, (_, figure) in _FIGURES.items()}
            self._samples.append(
                {"seconds": self._seconds(), **sample, "throttled_by": self._read(_throttles)}
            )

    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _read(self, figure: Callable[[Any, Any], Any]) -> Any:
        try:
            return figure(self._nvml, self._gpu)
        except self._nvml.NVMLError:  # not every GPU has every figure
            return None

    def _known(self, key: str) -> list[Any]:
        """An average counts once it covers nothing but undisturbed steps."""
        start = self._undisturbed_from + _AVERAGING_SECONDS if key in _AVERAGES else 0
        return [one[key] for one in self._samples if one[key] is not None and one["seconds"] >= start]


def _throttles(nvml: Any, gpu: Any) -> list[str]:
    try:
        bits = nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
    except nvml.NVMLError:  # older drivers know it by this name
        bits = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)
    return [name for bit, name in _THROTTLES.items() if bits & bit]
