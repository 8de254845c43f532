"""metrics.csv: a row for each logged step, and a column for each of TensorBoard's curves."""

import csv
import io
from pathlib import Path

from flowtrain.atomic import naming_write_errors, write_bytes
from flowtrain.data.io.reading import naming_read_errors
from flowtrain.errors import FlowtrainError
from flowtrain.hooks.base import Hook, Progress
from flowtrain.hooks.scalars import Scalars, epoch_scalars, progress_scalars, score_scalars
from flowtrain.profiling.records import EpochRecord


class CsvLogger(Hook):
    def __init__(self, run_dir: Path, saved_step: int | None) -> None:
        """The rows after `saved_step`, a resumed run's checkpoint, are dropped, since they come again."""
        self._path = run_dir / "metrics.csv"
        earlier = {} if saved_step is None else _read(self._path)
        self._rows = {step: row for step, row in earlier.items() if step <= (saved_step or 0)}
        self._columns: list[str] = []  # those of the file, once this start has written it

    def catch_up(self, records: list[EpochRecord]) -> None:
        for record in records:
            self._rows.setdefault(record.step, {}).update(epoch_scalars(record))
        if self._rows:
            self._rewrite()

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        self._add(0, score_scalars(scores, validated_on))

    def on_progress(self, progress: Progress) -> None:
        self._add(progress.step, progress_scalars(progress))

    def after_epoch(self, record: EpochRecord) -> None:
        self._add(record.step, epoch_scalars(record))

    def _add(self, step: int, scalars: Scalars) -> None:
        fits_at_the_end = step not in self._rows and scalars.keys() <= set(self._columns)
        self._rows.setdefault(step, {}).update(scalars)
        if not fits_at_the_end:
            self._rewrite()
            return
        with naming_write_errors(self._path), self._path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerow({"step": step, **scalars})

    def _rewrite(self) -> None:
        rows = [{"step": step, **self._rows[step]} for step in sorted(self._rows)]
        self._columns = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.DictWriter(text := io.StringIO(), self._columns)
        writer.writeheader()
        writer.writerows(rows)
        write_bytes(self._path, text.getvalue().encode())


def _read(path: Path) -> dict[int, Scalars]:
    with naming_read_errors(path):
        content = path.read_bytes() if path.exists() else b""
    try:
        # A kill can cut only a row that is being appended, which has fewer cells than the header.
        rows = [
            row
            for row in csv.DictReader(content.decode("utf-8-sig").splitlines())
            if None not in row.values()
        ]
        return {
            int(row.pop("step")): {name: float(cell) for name, cell in row.items() if cell} for row in rows
        }
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise FlowtrainError(
            f"{path}: expected UTF-8, commas, a step column and numbers, as flowtrain wrote it; rename it"
        ) from error
