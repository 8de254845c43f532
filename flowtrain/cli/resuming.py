"""The config of `train resume=RUN_DIR`: the run's own, with what was typed on top."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from flowtrain.cli.configuration import compose_config
from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path
from flowtrain.training.checkpointing.config_changes import breaking_changes, refuse_changes
from flowtrain.training.checkpointing.resuming import run_named_by
from flowtrain.training.checkpointing.run_directory import holds_a_run
from flowtrain.training.config import RunConfig


def compose_run(
    name: str, schema: type[RunConfig], typed: Sequence[str], config_dir: str | None
) -> RunConfig:
    values = {key.lstrip("+"): value for key, _, value in (one.partition("=") for one in typed)}
    if values.get("resume") == "auto" and "run_dir" in values:
        return _compose_requeued(name, schema, typed, config_dir, user_path(values["run_dir"].strip("'\"")))
    if values.get("resume", "") in ("", "auto", "null"):
        return compose_config(name, schema, typed, config_dir)
    run = run_named_by(values["resume"].strip("'\""))
    # The weights that the run started from may be gone, and are not needed.
    layers = ["experiment=none", f"config={run / 'config.yaml'}", "run_dir=null", *typed, "checkpoint=null"]
    config = compose_config(name, schema, layers, config_dir)
    stored = _stored(run)
    config.checkpoint = stored.get("checkpoint")
    changes = breaking_changes(stored, config)
    # The run's config would hide a recipe or first weights that are not its own.
    if not changes and "experiment" not in values and "checkpoint" not in values:
        return config
    # Perhaps this is the command that started the run, where a group is tuned by the experiment.
    try:
        fresh = _as_first_started(name, schema, typed, config_dir, stored)
    except FlowtrainError:
        refuse_changes(run, changes)
        raise
    if of_fresh := breaking_changes(stored, fresh):
        refuse_changes(run, changes or of_fresh)
    return fresh if changes else config


def _compose_requeued(
    name: str, schema: type[RunConfig], typed: Sequence[str], config_dir: str | None, run: Path
) -> RunConfig:
    stored = _stored(run) if (run / "checkpoints" / "last.pt").exists() and holds_a_run(run) else {}
    try:
        return _as_first_started(name, schema, typed, config_dir, stored)
    except FlowtrainError:
        if not stored.get("checkpoint"):
            raise
    # The weights that the run started from may be gone. Its own are of the same network.
    config = compose_config(name, schema, [*typed, f"checkpoint={run}"], config_dir)
    config.checkpoint = stored["checkpoint"]
    return config


def _as_first_started(
    name: str, schema: type[RunConfig], typed: Sequence[str], config_dir: str | None, stored: dict[str, Any]
) -> RunConfig:
    """A run may have been started when `checkpoint=` without an experiment meant the quickstart's recipe."""
    config = compose_config(name, schema, typed, config_dir)
    if config.checkpoint and stored and breaking_changes(stored, config):
        with suppress(FlowtrainError):
            other = compose_config(name, schema, ["experiment=quickstart", *typed], config_dir)
            return config if breaking_changes(stored, other) else other
    return config


def _stored(run: Path) -> dict[str, Any]:
    stored = yaml.safe_load((run / "config.yaml").read_bytes())
    if not stored:
        raise FlowtrainError(f"{run / 'config.yaml'}: is empty; expected the run's config")
    return dict(stored)
