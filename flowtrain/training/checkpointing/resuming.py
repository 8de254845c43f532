"""Decide whether a command goes on with an earlier run, and reopen that run."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path
from flowtrain.training.checkpointing.checkpointer import Checkpoint
from flowtrain.training.checkpointing.config_changes import breaking_changes, check_resumable
from flowtrain.training.checkpointing.lock import locked
from flowtrain.training.checkpointing.recovery import find_checkpoint, rewind
from flowtrain.training.checkpointing.run_directory import RUNS, holds_a_run, read_facts
from flowtrain.training.config import RunConfig
from flowtrain.training.state import TrainState

_opened: set[Path] = set()  # by this process
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EarlierRun:
    folder: Path
    checkpoint: Checkpoint | None  # None if the run was stopped before it had saved one
    state: TrainState
    facts: dict[str, Any]  # what run.json says about its latest start
    skipped_pairs: list[str]  # the message on each unreadable pair that it met

    def log_changes(self, facts: dict[str, Any]) -> None:
        """Say what has changed that can keep the result from being the same to the last bit."""
        before, now = (one | one.get("hardware", {}) for one in (self.facts, facts))
        keys = ("commit", "device", "backend", "ranks", "threads")
        changes = [
            f"{key} {before[key]} -> {now[key]}" for key in keys if before.get(key, now[key]) != now[key]
        ]
        then = before.get("own_code", {})
        changes += [
            f"the module {name}"
            for name, one in now.get("own_code", {}).items()
            if then.get(name, one) != one
        ]
        if changes and self.checkpoint:
            log.info("changed since the run's last start: %s", ", ".join(changes))


def run_named_by(resume: str) -> Path:
    folder = user_path(resume)
    if folder.name == "last.pt" and folder.parent.name == "checkpoints":
        folder = folder.parent.parent
    if not holds_a_run(folder):
        raise FlowtrainError(
            f"resume={resume}: holds no run; expected a run's directory, with its run.json. "
            "run_dir=DIR resume=auto starts a run if there is none"
        )
    return folder


def reopen_run(config: RunConfig, launchers: list[str], stack: ExitStack) -> EarlierRun | None:
    """Rewind the run to its checkpoint, and lock it until `stack` closes. Return None for a new run."""
    folder = _choose(config, launchers)
    if folder is None:
        return None
    stack.enter_context(locked(folder))
    facts, found = _latest(read_facts(folder)), find_checkpoint(folder)
    if found.checkpoint:
        check_resumable(folder, found.checkpoint, config)
    state = rewind(folder, found)
    skipped = [cause for _, record in found.records for cause in record.get("skipped_pairs", ())]
    return EarlierRun(folder, found.checkpoint, state, facts, skipped + state.open_epoch.skipped_pairs)


def _choose(config: RunConfig, launchers: list[str]) -> Path | None:
    given = None if config.run_dir is None else user_path(config.run_dir)
    if config.resume == "auto":
        return given if given and holds_a_run(given) else None
    if config.resume is not None:
        folder = run_named_by(config.resume)
        if given and given.resolve() != folder.resolve():
            raise FlowtrainError(
                f"resume={config.resume} goes on in that directory; leave out run_dir={given}"
            )
        return folder
    # After a lost rank, torchrun repeats the command as it was.
    for folder in () if not launchers else [given] if given else sorted(RUNS.glob("*")):
        with suppress(FlowtrainError, OSError, yaml.YAMLError):
            is_ours = set(launchers) & set(_latest(read_facts(folder)).get("launchers", ()))
            # A script may train several runs under one torchrun.
            if is_ours and folder.resolve() not in _opened:
                stored = yaml.safe_load((folder / "config.yaml").read_bytes()) or {}
                if not breaking_changes(stored, config):
                    return folder
    return None


def note_opened(folder: Path) -> None:
    _opened.add(folder.resolve())


def _latest(facts: dict[str, Any]) -> dict[str, Any]:
    return [facts, *facts.get("resumes", [])][-1]
