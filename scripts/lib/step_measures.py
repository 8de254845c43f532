"""How the benchmarks and the tests measure a network's time and memory."""

import ctypes
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.profiler import profile

from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.pipeline.batch import RawBatch
from flowtrain.data.pipeline.loader import BatchReader
from flowtrain.models.base import ModelConfig
from flowtrain.models.building import build_model
from flowtrain.models.pwcnet import LEVELS, PWCNetConfig
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.timelines import HostTimeline
from flowtrain.training.builders import build_step
from flowtrain.training.config import RunConfig
from flowtrain.training.losses import LossConfig, multiscale_loss
from flowtrain.training.optim.schedules import ScheduleConfig
from flowtrain.training.speed import SpeedConfig
from flowtrain.training.step import StepMetrics

Job = Callable[[], object]
EVERY_LEVEL = LossConfig(
    level_weights=[1.0], flow_unit=1, reduction="mean"
)  # the small networks go to level 0
_CONVOLUTIONS = ("aten::convolution", "flowtrain::convolution")  # and their _backward


def loss_of(network: nn.Module, frames: Tensor) -> Tensor:
    """`frames` is (2, B, 3, H, W)."""
    flows = network(*frames)
    return multiscale_loss(
        flows, list(LEVELS), frames[0, :, :2], torch.ones_like(frames[0, :, :1]), LossConfig()
    )


def both_passes(network: nn.Module, frames: Tensor) -> None:
    loss_of(network, frames).backward()
    network.zero_grad()


def saved_bytes(network: nn.Module, frames: Tensor) -> int:
    """Of the storages that autograd keeps for backward, without the weights."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network(*frames)
    weights = {weight.untyped_storage().data_ptr() for weight in network.parameters()}
    return sum(storage.nbytes() for address, storage in storages.items() if address not in weights)


def give_back_freed_memory() -> None:
    """For the rest of the process, so that the resident size follows the tensors. It is slow."""
    ctypes.CDLL(None).mallopt(-3, 2**16)  # glibc's M_MMAP_THRESHOLD


def peak_bytes(job: Job, device: torch.device) -> int:
    """Above what was in use before. On a CPU it is the resident size, with all libraries' scratch."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        job()
        return torch.cuda.max_memory_allocated(device) - before
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # starts the high-water mark again
    before = _status("VmRSS")
    job()
    return _status("VmHWM") - before


def _status(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{key}:")[2].split()[0])


def median_seconds(
    jobs: Mapping[str, Job], rounds: int, device: torch.device, warm: int = 1
) -> dict[str, float]:
    """The jobs take turns, so a change in the machine's speed falls on all."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(warm + rounds):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds[warm:]) for name, seconds in times.items()}


def share_outside_convolutions(job: Job) -> float:
    with profile() as profiler:
        started = time.perf_counter()
        job()
        seconds = time.perf_counter() - started
    names = {name + end for name in _CONVOLUTIONS for end in ("", "_backward")}
    return 1 - sum(one.cpu_time_total for one in profiler.key_averages() if one.key in names) / 1e6 / seconds


class Steps:
    """The real training step of a seeded network on generated pairs."""

    def __init__(
        self,
        speed: SpeedConfig,
        device: torch.device,
        batch: int,
        crop: list[int],
        model: ModelConfig | None = None,
    ) -> None:
        config = RunConfig(model or PWCNetConfig(normalize_features=True), speed=speed)
        if not isinstance(config.model, PWCNetConfig):
            config.loss = EVERY_LEVEL
        config.augment, config.train.batch_size = replace(config.augment, crop=crop), batch
        config.schedule = ScheduleConfig("one_cycle")  # so that the rate changes in each step
        torch.manual_seed(0)
        self.step = build_step(config, build_model(config.model), device)
        source = BatchReader(GeneratedPairs((crop[0], crop[1]), 32, 1000), config.augment, batch, 0)
        self.batches = [source.batch(step) for step in range(2)]
        if device.type == "cuda":
            self.batches = [RawBatch(*(tensor.pin_memory() for tensor in raw)) for raw in self.batches]
        self._speed, self._done = speed, 0

    def __call__(self, count: int = 1, clock: PhaseClock | None = None) -> list[StepMetrics]:
        steps, self._done = range(self._done, self._done + count), self._done + count
        clock = clock or PhaseClock(HostTimeline())
        with self._speed.applied():
            return [self.step(self.batches[step % 2], step, clock) for step in steps]
