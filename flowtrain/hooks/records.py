"""Append each epoch's record to epochs.jsonl."""

from pathlib import Path

from flowtrain.hooks.base import Hook
from flowtrain.profiling.records import EpochRecord, append_record


class RecordsHook(Hook):
    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / "epochs.jsonl"

    def after_epoch(self, record: EpochRecord) -> None:
        append_record(self._path, record)
