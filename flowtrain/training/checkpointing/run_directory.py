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
from flowtrain.outputs import json_with
from flowtrain.paths import user_path
from flowtrain.profiling.provenance import describe_source
from flowtrain.profiling.records import FORMAT_VERSION, refuse_newer_format
from flowtrain.training.checkpointing.lock import LOCK_FILE, InUseError, locked
from flowtrain.training.config import RunConfig

RUNS = Path("runs")
_LOGGER_FILES = ("metrics.csv", "wandb_run.json", "mlflow_run.json")
# All that a run writes, and so may later replace, cut or delete.
_RUN_FILES = (
    *_LOGGER_FILES,
    *("config.yaml", "run.json", "epochs.jsonl", "pairs.json", "uncommitted*.patch"),
    *("checkpoints/*.pt", "profile/*", "events.out.tfevents.*"),
)


def create_run_directory(config: RunConfig, facts: dict[str, Any], stack: ExitStack) -> Path:
    """Write run.json, config.yaml and any uncommitted changes. The folder is locked until `stack` closes."""
    folder = _claim_a_folder(config.run_dir, stack)
    start, patch = _describe_start(facts)
    _write_facts(folder, start)  # first, since it marks the folder as a run's
    _write_config(folder, config)
    _write_patch(folder / "uncommitted.patch", patch)
    return folder


def note_resume(folder: Path, config: RunConfig, facts: dict[str, Any], step: int) -> dict[str, Any]:
    """Add the facts of this start to run.json's "resumes", and return them."""
    record = read_facts(folder)
    resumes = record.get("resumes", [])
    start, patch = _describe_start({"step": step} | facts)
    _write_patch(folder / f"uncommitted_{len(resumes) + 1}.patch", patch)
    _write_config(folder, config)
    _write_facts(folder, {**(record or start), "resumes": [*resumes, start]})
    return start


def read_facts(folder: Path) -> dict[str, Any]:
    """Return what run.json holds, or nothing if it is damaged: a run can go on without it."""
    try:
        facts = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError):
        return {}
    facts = facts if isinstance(facts, dict) else {}
    refuse_newer_format(facts, folder / "run.json")
    return facts


def holds_a_run(folder: Path) -> bool:
    """Judge by the files' contents, since a user's own files may have the same names."""
    try:
        if (facts := folder / "run.json").is_file() and json_with(("started",))(facts.read_bytes()):
            return True
        # A run that has lost that file still has every key in its config, and has saved something.
        if not (folder / "config.yaml").is_file() or not any(folder.glob("checkpoints/*.pt")):
            return False
        stored = yaml.safe_load((folder / "config.yaml").read_bytes())
    except OSError as error:
        raise FlowtrainError(f"run_dir: {folder} cannot be read: {error.strerror}") from error
    except (yaml.YAMLError, RecursionError):
        return False
    keys = {"model", "augment", "validation", "run_dir", "backend"}
    return isinstance(stored, dict) and stored.keys() >= keys


def release_if_unused(folder: Path) -> None:
    """After a failure, free the name of a run that saved nothing, so that its command can be retried."""
    if any((folder / name).exists() for name in ("epochs.jsonl", "checkpoints")):
        return
    events = folder.glob(f"events.out.tfevents.*.{os.getpid()}.*")
    names = "uncommitted.patch", *_LOGGER_FILES, "pairs.json", "config.yaml", "run.json", LOCK_FILE
    others = (folder / name for name in names)
    with suppress(OSError):
        for path in (*events, *others):
            path.unlink(missing_ok=True)
        folder.rmdir()


def name_by_time() -> str:
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S}"


def _claim_a_folder(run_dir: str | None, stack: ExitStack) -> Path:
    try:
        if run_dir is None:
            stem = name_by_time()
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
    taken = next((path for pattern in _RUN_FILES for path in folder.glob(pattern)), None)
    if taken and not holds_a_run(folder):  # another process may just have begun one
        raise FlowtrainError(
            f"run_dir={folder}: a run would replace {taken}, which is not part of one; "
            f"choose another folder, such as run_dir={folder / 'run'}"
        )
    stack.enter_context(locked(folder))
    return not holds_a_run(folder)  # another process may have come and gone


def _describe_start(facts: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    source, patch = describe_source()
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    return {"started": started, "arguments": sys.argv[1:], **source, **facts}, patch


def _write_patch(path: Path, patch: bytes) -> None:
    if patch:
        write_bytes(path, patch)


def _write_config(folder: Path, config: RunConfig) -> None:
    settings = yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)
    write_bytes(folder / "config.yaml", settings.encode())


def _write_facts(folder: Path, facts: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **facts}, indent=2)
    write_bytes(folder / "run.json", f"{text}\n".encode())
