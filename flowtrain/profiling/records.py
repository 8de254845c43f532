"""The line that each epoch adds to `epochs.jsonl`."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from flowtrain.atomic import naming_write_errors
from flowtrain.errors import FlowtrainError
from flowtrain.profiling.clock import EpochTimes
from flowtrain.version import __version__

FORMAT_VERSION = 1  # of run.json, epochs.jsonl and pairs.json
# What an epoch's validation scores are of.
HELD_OUT = "held-out pairs"
TRAINING_PAIRS = "training pairs"
PART_OF_THE_SET = "part of the held-out pairs"
CHANGED_SET = "changed held-out pairs"
# What can choose best.pt, with ground truth and without, and its name in messages.
SCORES = {"epe": "EPE", "photometric": "photometric error"}


@dataclass(frozen=True)
class EpochRecord:
    """docs/records.md defines each field."""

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
    interrupted: bool = False
    skipped_steps: int = 0
    skipped_pairs: list[str] = field(default_factory=list)
    ranks: list[dict[str, Any]] = field(default_factory=list)
    straggler: dict[str, Any] | None = None
    validated_on: str | None = None


def main_score(scores: Mapping[str, float]) -> str:
    """The one of SCORES that a validation has."""
    return "photometric" if "photometric" in scores else "epe"


def score_label(validated_on: str | None, score: str = "epe") -> str:
    what = SCORES[score]
    return f"validation {what}" if validated_on in (HELD_OUT, None) else f"{what} on {validated_on}"


def summarize_steps(times: EpochTimes, steps: int) -> dict[str, float]:
    """A record's `step_seconds`."""
    # A run that was stopped and shortened can end its epoch with no timed step.
    seconds = np.array(times.step_seconds or [times.phase_seconds["warmup"] / steps or 1e-9])
    percentiles = {f"p{rank}": float(np.percentile(seconds, rank)) for rank in (50, 90, 99)}
    return {"mean": float(seconds.mean()), **percentiles, "max": float(seconds.max())}


def append_record(path: Path, record: EpochRecord) -> None:
    # JSON has no NaN, which is the mean of an epoch whose every step was skipped.
    train = {name: mean if math.isfinite(mean) else None for name, mean in record.train.items()}
    with naming_write_errors(path), path.open("a") as file:
        file.write(json.dumps(asdict(record) | {"train": train}) + "\n")
        file.flush()
        os.fsync(file.fileno())


def refuse_newer_format(record: dict[str, Any], path: Path) -> None:
    version = record.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FlowtrainError(
            f"{path}: has format {version}, and flowtrain {__version__} reads up to "
            f"{FORMAT_VERSION}; upgrade flowtrain"
        )
