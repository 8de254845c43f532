"""The names under which TensorBoard and the other loggers show a run's figures and settings."""

from collections.abc import Mapping
from typing import Any

from flowtrain.dotted_keys import as_typed, flatten
from flowtrain.hooks.base import Progress
from flowtrain.profiling.records import HELD_OUT, EpochRecord

Scalars = dict[str, float]  # by names such as train/loss
Hyperparameters = dict[str, bool | int | float | str]  # by dotted keys
_NOT_HYPERPARAMETERS = ("run_dir", "resume", "trust_code", "hooks", "logger", "profile")


def progress_scalars(progress: Progress) -> Scalars:
    has_labels = progress.epe or progress.zero_flow_epe
    left_out = ("step",) if has_labels else ("step", "epe", "zero_flow_epe")
    return _in_group("train", {name: value for name, value in vars(progress).items() if name not in left_out})


def score_scalars(scores: Mapping[str, float] | None, validated_on: str | None) -> Scalars:
    """Scores of other pairs than the held-out ones get curves of their own."""
    group = "validation" if validated_on in (HELD_OUT, None) else f"on {validated_on}".replace(" ", "_")
    return _in_group(group, scores or {})


def epoch_scalars(record: EpochRecord) -> Scalars:
    timing = {
        "wall_seconds": record.wall_seconds,
        "cpu_seconds": record.cpu_seconds,
        "pairs_per_second": record.pairs_per_second,
        "peak_memory_bytes": record.peak_memory_bytes,
        "interrupted": record.interrupted,
        **{f"step_seconds_{name}": value for name, value in record.step_seconds.items()},
    }
    if record.peak_device_memory_bytes is not None:
        timing["peak_device_memory_bytes"] = record.peak_device_memory_bytes
    return {
        **score_scalars(record.validation, record.validated_on),
        **_in_group("timing", timing),
        **_in_group("phase_seconds", record.phase_seconds),
        **_in_group("skipped", {"steps": record.skipped_steps, "pairs": len(record.skipped_pairs)}),
    }


def hyperparameters(config: Mapping[str, Any]) -> Hyperparameters:
    chosen = {key: value for key, value in config.items() if key not in _NOT_HYPERPARAMETERS}
    return {
        key: value if isinstance(value, int | float) else in_unicode(as_typed(value))
        for key, value in flatten(chosen)
    }


def in_unicode(text: str) -> str:
    """A path may hold bytes of another encoding, which no logger can store."""
    return text.encode(errors="replace").decode()


def _in_group(group: str, values: Mapping[str, float]) -> Scalars:
    return {f"{group}/{name}": float(value) for name, value in values.items()}
