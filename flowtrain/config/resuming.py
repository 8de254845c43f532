"""The config of `train resume=RUN_DIR`: the run's own, with what was typed on top."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowtrain.config.arguments import Arguments
from flowtrain.config.files import read_stored
from flowtrain.config.inheritance import compose_new_run, refuse_stored_code
from flowtrain.config.loader import Composed, Loader
from flowtrain.config.mistakes import explaining_hydra_errors
from flowtrain.errors import FlowtrainError
from flowtrain.hooks.loggers.choosing import without_unasked_services
from flowtrain.paths import user_path
from flowtrain.targets import escaped
from flowtrain.training.checkpointing.config_changes import breaking_changes, refuse_changes
from flowtrain.training.checkpointing.resuming import run_named_by
from flowtrain.training.checkpointing.run_directory import holds_a_run
from flowtrain.training.config import RunConfig


def compose_run(loader: Loader[RunConfig], typed: Sequence[str]) -> Composed:
    with explaining_hydra_errors():
        arguments = Arguments(typed, loader.source)
    resume, run_dir = arguments.typed.get("resume"), arguments.typed.get("run_dir")
    if resume == "auto" and run_dir is not None:
        return _compose_requeued(loader, typed, user_path(str(run_dir)))
    if resume in (None, "auto"):
        return compose_new_run(loader, typed)
    run = run_named_by(str(resume))
    # The weights that the run started from may be gone, and are not needed.
    as_stored = ["experiment=none", f"config={run / 'config.yaml'}", "run_dir=null", *typed]
    composed, stored = loader.compose(as_stored), read_stored(run / "config.yaml")
    asked = loader.compose(typed)
    refuse_stored_code(loader, run / "config.yaml", composed, asked)
    composed.config.checkpoint = escaped(stored.get("checkpoint"))
    composed.config.logger = asked.config.logger or without_unasked_services(
        loader.fill(composed.config).logger, run
    )
    changes = breaking_changes(stored, loader.fill(composed.config))
    # The run's config would hide a recipe or first weights that are not its own.
    if not changes and not arguments.typed_option("experiment") and "checkpoint" not in arguments.typed:
        return composed
    # Perhaps this is the command that started the run, where the experiment sets keys of a typed option.
    try:
        fresh = _as_first_started(loader, typed, stored)
        of_fresh = breaking_changes(stored, loader.fill(fresh.config))
    except FlowtrainError:
        refuse_changes(run, changes)
        raise
    if of_fresh:
        refuse_changes(run, changes or of_fresh)
    return fresh if changes else composed


def _compose_requeued(loader: Loader[RunConfig], typed: Sequence[str], run: Path) -> Composed:
    has_begun = (run / "checkpoints" / "last.pt").exists() and holds_a_run(run)
    stored = read_stored(run / "config.yaml") if has_begun else {}
    try:
        return _as_first_started(loader, typed, stored)
    except FlowtrainError:
        if not stored.get("checkpoint"):
            raise
    # The weights that the run started from may be gone. Its own are of the same network.
    composed = compose_new_run(loader, [*typed, f"checkpoint={run}"])
    composed.config.checkpoint = escaped(stored["checkpoint"])
    return composed


def _as_first_started(loader: Loader[RunConfig], typed: Sequence[str], stored: dict[str, Any]) -> Composed:
    """A run may have been started when `checkpoint=` without an experiment meant the quickstart's recipe."""
    composed = compose_new_run(loader, typed)
    if composed.config.checkpoint and stored and breaking_changes(stored, loader.fill(composed.config)):
        with suppress(FlowtrainError):
            other = compose_new_run(loader, ["experiment=quickstart", *typed])
            return composed if breaking_changes(stored, loader.fill(other.config)) else other
    return composed
