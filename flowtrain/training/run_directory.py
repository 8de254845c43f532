"""Make a run's directory, and write down what is about to run."""

import itertools
import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from flowtrain.atomic import write_bytes
from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path
from flowtrain.profiling.provenance import describe_source
from flowtrain.profiling.records import FORMAT_VERSION
from flowtrain.training.config import RunConfig

_RUN_FILES = ("config.yaml", "run.json", "epochs.jsonl", "checkpoints")


def create_run_directory(config: RunConfig, facts: dict[str, Any]) -> Path:
    """Claims the directory, and writes config.yaml, run.json and any uncommitted changes."""
    started = datetime.now().astimezone()
    try:
        if config.run_dir is None:
            stem = f"{started:%Y-%m-%d_%H-%M-%S}"
            names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            folder = next(path for name in names if _claim(path := Path("runs", name)))
        elif not _claim(folder := user_path(config.run_dir)):
            raise FlowtrainError(
                f"run_dir={folder} already holds a run, which is never overwritten; choose another"
            )
    except OSError as error:
        raise FlowtrainError(f"run_dir: {error.filename} cannot be made: {error.strerror}") from error

    source, patch = describe_source()
    record = {
        "format_version": FORMAT_VERSION,
        "started": started.isoformat(timespec="seconds"),
        "arguments": sys.argv[1:],
        **source,
        **facts,
    }
    settings = yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)
    write_bytes(folder / "config.yaml", settings.encode())
    write_bytes(folder / "run.json", (json.dumps(record, indent=2) + "\n").encode())
    if patch:
        write_bytes(folder / "uncommitted.patch", patch)
    return folder


def release_if_unused(folder: Path) -> None:
    """After a failure, free the name of a run that saved nothing, so that its command can be retried."""
    if any((folder / name).exists() for name in ("epochs.jsonl", "checkpoints")):
        return
    events = folder.glob(f"events.out.tfevents.*.{os.getpid()}.*")
    with suppress(OSError):
        for path in (*events, folder / "uncommitted.patch", folder / "run.json", folder / "config.yaml"):
            path.unlink(missing_ok=True)
        folder.rmdir()


def _claim(folder: Path) -> bool:
    """Other files may be there already, such as a cluster job's log."""
    folder.mkdir(parents=True, exist_ok=True)
    if any((folder / name).exists() for name in _RUN_FILES):
        return False
    try:
        (folder / "config.yaml").touch(exist_ok=False)  # of two processes, exactly one succeeds
    except FileExistsError:
        return False
    return True
