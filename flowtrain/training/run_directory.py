"""Make a run's directory, and write down what is about to run."""

import itertools
import json
import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from flowtrain.atomic import write_bytes
from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path
from flowtrain.profiling.provenance import describe_source
from flowtrain.profiling.records import FORMAT_VERSION, refuse_newer_format
from flowtrain.training.config import RunConfig
from flowtrain.training.lock import LOCK_FILE, InUseError, locked

RUNS = Path("runs")
_RUN_FILES = ("config.yaml", "run.json", "epochs.jsonl", "checkpoints")


def create_run_directory(config: RunConfig, facts: dict[str, Any], stack: ExitStack | None = None) -> Path:
    """Writes config.yaml, run.json and any uncommitted changes. It stays locked until `stack` closes."""
    with ExitStack() as brief:
        folder = _claim_a_folder(config.run_dir, stack or brief)
        _write_config(folder, config)
        _write_facts(folder, {"format_version": FORMAT_VERSION, **_describe_start(folder, facts, "")})
    return folder


def note_resume(folder: Path, config: RunConfig, facts: dict[str, Any], step: int) -> dict[str, Any]:
    """Returns the facts of this start, which run.json gains under "resumes"."""
    record = read_facts(folder)
    resumes = record.get("resumes", [])
    start = {"step": step, **_describe_start(folder, facts, f"_{len(resumes) + 1}")}
    _write_config(folder, config)
    _write_facts(
        folder, {"format_version": FORMAT_VERSION, **(record or start), "resumes": [*resumes, start]}
    )
    return start


def read_facts(folder: Path) -> dict[str, Any]:
    """Of run.json. A run can go on without them."""
    try:
        facts = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError):
        return {}
    facts = facts if isinstance(facts, dict) else {}
    refuse_newer_format(facts, folder / "run.json")
    return facts


def holds_a_run(folder: Path) -> bool:
    """Other files may be there already, such as a cluster job's log."""
    try:
        return any((folder / name).exists() for name in _RUN_FILES)
    except OSError as error:
        raise FlowtrainError(f"run_dir: {folder} cannot be read: {error.strerror}") from error


def release_if_unused(folder: Path) -> None:
    """After a failure, free the name of a run that saved nothing, so that its command can be retried."""
    if any((folder / name).exists() for name in ("epochs.jsonl", "checkpoints")):
        return
    events = folder.glob(f"events.out.tfevents.*.{os.getpid()}.*")
    others = (folder / name for name in ("uncommitted.patch", "run.json", "config.yaml", LOCK_FILE))
    with suppress(OSError):
        for path in (*events, *others):
            path.unlink(missing_ok=True)
        folder.rmdir()


def _claim_a_folder(run_dir: str | None, stack: ExitStack) -> Path:
    try:
        if run_dir is None:
            stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
            for name in itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2))):
                with suppress(InUseError):
                    if _claim(RUNS / name, stack):
                        return RUNS / name
        if _claim(folder := user_path(str(run_dir)), stack):
            return folder
    except OSError as error:
        raise FlowtrainError(f"run_dir: {error.filename} cannot be made: {error.strerror}") from error
    raise FlowtrainError(
        f"run_dir={folder} already holds a run, which is never overwritten; "
        "choose another, or add resume=auto to go on with it"
    )


def _claim(folder: Path, stack: ExitStack) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    if holds_a_run(folder):
        return False
    stack.enter_context(locked(folder))
    return not holds_a_run(folder)  # another process may have come and gone


def _describe_start(folder: Path, facts: dict[str, Any], suffix: str) -> dict[str, Any]:
    source, patch = describe_source()
    if patch:
        write_bytes(folder / f"uncommitted{suffix}.patch", patch)
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    return {"started": started, "arguments": sys.argv[1:], **source, **facts}


def _write_config(folder: Path, config: RunConfig) -> None:
    settings = yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)
    write_bytes(folder / "config.yaml", settings.encode())


def _write_facts(folder: Path, facts: dict[str, Any]) -> None:
    write_bytes(folder / "run.json", (json.dumps(facts, indent=2) + "\n").encode())
