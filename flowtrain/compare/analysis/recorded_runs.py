"""Read what a run directory says about its run."""

import json
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from flowtrain.errors import FlowtrainError
from flowtrain.profiling.pace import Pace, pace_of
from flowtrain.profiling.records import main_score, refuse_newer_format

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordedRun:
    folder: Path
    epochs: list[dict[str, Any]]  # the lines of epochs.jsonl
    config: dict[str, Any]  # empty if the file is missing, as in a copy of the records alone
    facts: dict[str, Any]  # run.json, which may be missing too
    patch: str  # the uncommitted changes that it ran with

    @property
    def paces(self) -> list[Pace]:
        return [pace_of(epoch) for epoch in self.epochs]


def is_run_directory(path: Path) -> bool:
    try:
        return any((path / name).is_file() for name in ("epochs.jsonl", "run.json"))
    except OSError:  # a revision's name need not be a possible path
        return False


def read_run(folder: Path) -> RecordedRun:
    if not is_run_directory(folder):
        raise FlowtrainError(f"{folder}: {'holds no run' if folder.is_dir() else 'no such run directory'}")
    path = folder / "epochs.jsonl"
    lines = _read(path).split("\n")
    epochs = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                epochs.append(_check_epoch(json.loads(line), path))
        except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError) as error:
            if number < len(lines) or not isinstance(error, json.JSONDecodeError):
                cause = f": it has no {error}" if isinstance(error, KeyError) else ""
                raise FlowtrainError(f"{path}: line {number} is not an epoch's record{cause}") from error
            log.warning("%s: the last line is cut short, and is left out", path)
    if not epochs:
        raise FlowtrainError(f"{folder}: the run has not finished an epoch")
    facts = _read_mapping(folder / "run.json", json.loads)
    refuse_newer_format(facts, folder / "run.json")
    config = _read_mapping(folder / "config.yaml", yaml.safe_load)
    return RecordedRun(folder, epochs, config, facts, _read(folder / "uncommitted.patch"))


def _check_epoch(record: Any, path: Path) -> dict[str, Any]:
    refuse_newer_format(record, path)
    figures = [record[key] for key in ("epoch", "step", "wall_seconds", "cpu_seconds", "peak_memory_bytes")]
    figures += [record["step_seconds"][key] for key in ("mean", "p50", "p99", "max")]
    if record.get("skipped_steps") != record["steps"]:  # or it has no means
        figures += [record["train"]["loss"], record["train"]["epe"]]
    if scores := record["validation"]:
        figures.append(scores[main_score(scores)])
    seconds = pace_of(record).seconds
    if not all(map(math.isfinite, [*figures, seconds])) or min(seconds, record["step_seconds"]["p50"]) <= 0:
        raise ValueError
    return dict(record)


def _read_mapping(path: Path, parse: Any) -> dict[str, Any]:
    text = _read(path)
    try:
        return dict(parse(text) or {}) if text.strip() else {}
    except (ValueError, TypeError, yaml.YAMLError) as error:
        raise FlowtrainError(f"{path}: is damaged: {str(error).splitlines()[0]}") from error


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be read: {error.strerror}") from error
