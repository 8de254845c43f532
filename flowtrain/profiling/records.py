"""The line that each epoch adds to `epochs.jsonl`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from flowtrain.errors import FlowtrainError
from flowtrain.profiling.clock import EpochTimes
from flowtrain.profiling.usage import Usage
from flowtrain.version import RECORD_FORMAT_VERSION

FORMAT_VERSION = RECORD_FORMAT_VERSION


@dataclass(frozen=True)
class EpochRecord:
    """docs/timing.md defines each field."""

    format_version: int
    epoch: int
    step: int
    steps: int
    pairs: int
    wall_seconds: float
    pairs_per_second: float
    step_seconds: dict[str, float]
    phase_seconds: dict[str, float]
    cpu_seconds: float
    worker_cpu_seconds: float
    peak_memory_bytes: int
    worker_memory_bytes: int
    peak_device_memory_bytes: int | None
    train: dict[str, float]
    validation: dict[str, float] | None


def make_record(
    epoch: int,
    steps: range,
    batch_size: int,
    times: EpochTimes,
    usage: Usage,
    train: dict[str, float],
    validation: dict[str, float] | None,
) -> EpochRecord:
    seconds = np.array(times.step_seconds)
    percentiles = {f"p{rank}": float(np.percentile(seconds, rank)) for rank in (50, 90, 99)}
    return EpochRecord(
        format_version=FORMAT_VERSION,
        epoch=epoch,
        step=steps.stop,
        steps=len(steps),
        pairs=len(steps) * batch_size,
        wall_seconds=sum(times.phase_seconds.values()),
        pairs_per_second=batch_size / float(seconds.mean()),
        step_seconds={"mean": float(seconds.mean()), **percentiles, "max": float(seconds.max())},
        phase_seconds=times.phase_seconds,
        train=train,
        validation=validation,
        **asdict(usage),
    )


def append_record(path: Path, record: EpochRecord) -> None:
    try:
        with path.open("a") as file:
            file.write(json.dumps(asdict(record)) + "\n")
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be written: {error.strerror}") from error
