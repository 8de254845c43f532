"""Curves and pictures for TensorBoard, against the step."""

from pathlib import Path

from flowtrain.data.sample import Frame
from flowtrain.hooks.base import Hook, Progress
from flowtrain.hooks.event_files import EventFile, cut_events
from flowtrain.profiling.records import HELD_OUT, EpochRecord


class TensorBoardHook(Hook):
    def __init__(self, folder: Path) -> None:
        self._events = EventFile(folder)

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        self._events.add_scalars(0, _in_group(_score_group(validated_on), scores))

    def on_progress(self, progress: Progress) -> None:
        figures = {name: value for name, value in vars(progress).items() if name != "step"}
        self._events.add_scalars(progress.step, _in_group("train", figures))

    def on_pictures(self, step: int, pictures: dict[str, Frame]) -> None:
        for name, picture in pictures.items():
            self._events.add_picture(step, f"flow/{name}".encode(errors="replace").decode(), picture)

    def before_checkpoint(self, step: int) -> None:
        self._events.make_durable()

    def after_epoch(self, record: EpochRecord) -> None:
        timing = {
            "wall_seconds": record.wall_seconds,
            "cpu_seconds": record.cpu_seconds,
            "pairs_per_second": record.pairs_per_second,
            "peak_memory_bytes": record.peak_memory_bytes,
            "interrupted": record.interrupted,
            **{f"step_seconds_{name}": value for name, value in record.step_seconds.items()},
        }
        if record.peak_device_memory_bytes is not None:
            timing["peak_device_memory_bytes"] = record.peak_device_memory_bytes
        groups: dict[str, dict[str, float]] = {
            "timing": timing,
            "phase_seconds": record.phase_seconds,
            _score_group(record.validated_on): record.validation or {},
            "skipped": {"steps": record.skipped_steps, "pairs": len(record.skipped_pairs)},
        }
        for group, figures in groups.items():
            self._events.add_scalars(record.step, _in_group(group, figures))

    def close(self) -> None:
        self._events.close()


def rewind_curves(folder: Path, step: int, ends_epoch: bool, record: EpochRecord | None) -> None:
    """Leave exactly what a run had written when it had saved `step`, and then recorded its epoch."""
    kept_at_step = ("train/", "flow/") if record else "" if ends_epoch else "train/"
    cut_events(folder, lambda at, tag: at < step or (at == step and tag.startswith(kept_at_step)))
    if record:
        hook = TensorBoardHook(folder)
        hook.after_epoch(record)
        hook.close()


def _score_group(validated_on: str | None) -> str:
    """Scores of other pairs get curves of their own."""
    return "validation" if validated_on in (HELD_OUT, None) else f"on {validated_on}".replace(" ", "_")


def _in_group(group: str, figures: dict[str, float]) -> dict[str, float]:
    return {f"{group}/{name}": value for name, value in figures.items()}
