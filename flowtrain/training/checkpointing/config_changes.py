"""Which keys may change when a run is resumed."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flowtrain.dotted_keys import as_typed, flatten
from flowtrain.errors import FlowtrainError, require
from flowtrain.models.loading import MODEL_CONFIGS
from flowtrain.targets import TARGET
from flowtrain.training.config import RunConfig

# Keys and sections that say where and how a run goes on, and not what it learns.
_FREE = (
    *("run_dir", "resume", "trust_code", "device", "backend", "hooks", "logger", "follows", "extra"),
    *("profile", "speed", "train"),
    *("data.root", "data.roots", "data.split_file", "data.check_flow", "validation.root", "validation.every"),
    "schedule.total_steps",  # it follows train.steps
    "data.validation.root",
)
_UNSET = "<unset>"
_FIXED = ("train.batch_size",)
log = logging.getLogger(__name__)


def breaking_changes(stored: Mapping[str, Any], config: RunConfig) -> list[str]:
    """Describe each change that forbids a resume. A key that `stored` lacks counts as its default."""
    defaults = RunConfig(next((kind() for kind in MODEL_CONFIGS if kind is type(config.model)), {}))
    before, now = dict(flatten(stored)), dict(flatten(asdict(config)))
    # The defaults of a user's part are its own, so there a key that only one side has is a change.
    parts = tuple(key.removesuffix(TARGET) for key in before | now if key.endswith(f".{TARGET}"))
    before = {key: value for key, value in flatten(asdict(defaults)) if not key.startswith(parts)} | before
    keys = [key for key in now | before if key in now or key.startswith(parts)]
    changed = [key for key in keys if before.get(key, _UNSET) != now.get(key, _UNSET) and not _is_free(key)]
    for part in parts:
        if part + TARGET in changed:  # the rest follows from it
            changed = [key for key in changed if key == part + TARGET or not key.startswith(part)]
    if "model.name" in changed:
        changed = ["model.name"]  # the rest follows from it
    if "augment.crop" in changed and before.get("data.generator.size") == before["augment.crop"]:
        changed = [key for key in changed if key != "data.generator.size"]
    return [
        f"{key}={as_typed(now.get(key, _UNSET))} (the run has {as_typed(before.get(key, _UNSET))})"
        for key in changed
    ]


def refuse_changes(run: Path, changes: list[str]) -> None:
    if changes:
        raise FlowtrainError(
            f"{run} cannot go on with {', '.join(changes)}. To start a new run from its weights, "
            f"with its recipe and these changes, use checkpoint={run} in place of resume="
        )


def check_resumable(run: Path, checkpoint: Mapping[str, Any], config: RunConfig) -> None:
    refuse_changes(run, breaking_changes(checkpoint["config"], config))
    done, steps, planned = checkpoint["step"], config.train.steps, checkpoint["config"]["train"]["steps"]
    require(steps >= done, "train.steps", f"at least the {done} that {run} has done", steps)
    if steps != planned and getattr(config.schedule, "name", None) == "one_cycle":
        log.warning(
            "one_cycle now spans %d steps and not %d, so the learning rate jumps to the new curve",
            steps,
            planned,
        )


def _is_free(key: str) -> bool:
    return key not in _FIXED and any(f"{key}.".startswith(f"{free}.") for free in _FREE)
