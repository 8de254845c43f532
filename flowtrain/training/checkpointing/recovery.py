"""Find the checkpoint that a run goes on from, and bring its other files back to that moment."""

import itertools
import json
import logging
import zipfile
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from flowtrain.atomic import naming_write_errors, remove_scratch_files, write_bytes
from flowtrain.data.io.reading import naming_read_errors
from flowtrain.errors import FlowtrainError
from flowtrain.hooks.tensorboard import TensorBoardHook
from flowtrain.models.checkpoint_files import read_checkpoint
from flowtrain.models.loading import refuse_newer_checkpoint
from flowtrain.profiling.records import SCORES, EpochRecord, append_record, refuse_newer_format
from flowtrain.training.checkpointing.checkpointer import Checkpoint, earlier_checkpoints
from flowtrain.training.state import TrainState

_NEEDED = ("model", "optimizer", "config", "epoch", "step", "validation_epe", "best_validation_epe")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    path: Path | None  # None: the run has saved nothing yet
    checkpoint: Checkpoint | None
    damaged: dict[Path, str]  # what is wrong with each checkpoint that was passed over
    records: list[tuple[bytes, dict[str, Any]]]  # each whole line of epochs.jsonl, and what it holds


def find_checkpoint(run: Path) -> Found:
    """Find the newest checkpoint that is whole, without changing any file."""
    folder, damaged = run / "checkpoints", dict[Path, str]()
    records = _read_records(run / "epochs.jsonl")
    if last := _read(folder / "last.pt", damaged):
        return Found(folder / "last.pt", last, damaged, records)
    earlier = ((path, one) for path in earlier_checkpoints(folder) if (one := _read(path, damaged)))
    whole = list(itertools.islice(earlier, 1))
    if best := _read(folder / "best.pt", damaged):
        whole.append((folder / "best.pt", best))
    if whole:
        path, checkpoint = max(whole, key=lambda one: (one[1]["step"], one[1]["epoch"]))
        was_deleted = not damaged and not (folder / "last.damaged").exists()
        if was_deleted and records and records[-1][1]["epoch"] > checkpoint["epoch"]:
            raise FlowtrainError(
                f"{folder / 'last.pt'}: is missing. To go back to step {checkpoint['step']}, and drop the "
                f"records after it, copy {path.name} to last.pt"
            )
        return Found(path, checkpoint, damaged, records)
    if damaged or records:
        causes = "".join(f"\n  {cause}" for cause in damaged.values())
        raise FlowtrainError(f"{folder}: holds no whole checkpoint to go on from{causes}")
    return Found(None, None, damaged, records)


def rewind(run: Path, found: Found) -> TrainState:
    """Bring the run's files back to the checkpoint. If this is killed, doing it again gives the same."""
    for folder in (run, run / "checkpoints"):
        remove_scratch_files(folder)
    if found.path is None or found.checkpoint is None:
        return TrainState()
    checkpoint = found.checkpoint
    _mend_checkpoints(found.path, checkpoint, found.damaged)
    kept = [(line, record) for line, record in found.records if record["epoch"] <= checkpoint["epoch"]]
    write_bytes(run / "epochs.jsonl", b"".join(line for line, _ in kept))
    last_record = kept[-1][1] if kept else {"epoch": 0, "step": 0}
    state = TrainState.from_checkpoint(checkpoint, last_record["step"])
    if state.record and last_record["epoch"] != state.epoch:
        _restore_record(run, state.record)
    state.record = None
    was_finished = state.step == state.open_epoch.first_step >= checkpoint["config"]["train"]["steps"]
    state.open_epoch.interrupted = not was_finished
    return state


def _restore_record(run: Path, stored: dict[str, Any]) -> None:
    """The run died between an epoch's checkpoint and its record, so write the record now."""
    known = {field.name for field in fields(EpochRecord)}
    record = EpochRecord(**{name: value for name, value in stored.items() if name in known})
    with closing(TensorBoardHook(run, first_step=record.step + 1)) as curves:
        curves.after_epoch(record)
    append_record(run / "epochs.jsonl", record)


def _read(path: Path, damaged: dict[Path, str]) -> Checkpoint | None:
    """Return None if the file is absent or damaged. One that cannot be opened may be whole: an error."""
    with naming_read_errors(path):
        try:
            path.open("rb").close()
        except FileNotFoundError:
            return None
    try:
        checkpoint = read_checkpoint(path)
    except FlowtrainError:
        checkpoint = None
    if isinstance(checkpoint, dict):
        refuse_newer_checkpoint(path, checkpoint)
        if not all(key in checkpoint for key in _NEEDED):
            damaged[path] = f"{path}: holds no training state"
            return None
        if _has_its_checksums(path):
            return checkpoint
    damaged[path] = f"{path}: truncated or damaged"
    return None


def _has_its_checksums(path: Path) -> bool:
    """torch does not check the archive's checksums, and would load changed bytes as weights."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # damage can make zipfile fail in many ways
        return False


def _mend_checkpoints(path: Path, checkpoint: Checkpoint, damaged: dict[Path, str]) -> None:
    last, best = path.with_name("last.pt"), path.with_name("best.pt")
    for bad, cause in damaged.items():
        with naming_write_errors(bad):
            aside = bad.replace(bad.with_suffix(".damaged"))
        log.warning("%s, and is set aside as %s; going on from %s", cause, aside.name, path.name)
    if path != last:
        write_bytes(last, path.read_bytes())
    for key in (f"validation_{name}" for name in SCORES):
        if (score := checkpoint.get(key)) is not None and score == checkpoint[f"best_{key}"]:
            stored = _read(best, {})  # a kill can come between last.pt and best.pt
            if stored is None or stored.get(key) != score:
                write_bytes(best, path.read_bytes())


def _read_records(path: Path) -> list[tuple[bytes, dict[str, Any]]]:
    with naming_read_errors(path):
        lines = path.read_bytes().splitlines() if path.exists() else []
    records = []
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if isinstance(record, dict):
            refuse_newer_format(record, path)
        if isinstance(record, dict) and all(isinstance(record.get(key), int) for key in ("epoch", "step")):
            records.append((line + b"\n", record))
        elif line.strip() and number < len(lines):  # a kill can cut only the last
            raise FlowtrainError(f"{path}, line {number}: not an epoch's record; mend or delete the line")
    return records
