"""Curves and pictures for TensorBoard, against the step."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from flowtrain.data.sample import Frame
from flowtrain.profiling.hooks import Hook, Progress
from flowtrain.profiling.records import EpochRecord


class TensorBoardHook(Hook):
    def __init__(self, folder: Path) -> None:
        self._writer = SummaryWriter(str(folder), flush_secs=30)

    def on_progress(self, progress: Progress) -> None:
        figures = {name: value for name, value in vars(progress).items() if name != "step"}
        self._add("train", figures, progress.step)

    def on_pictures(self, step: int, pictures: dict[str, Frame]) -> None:
        for name, picture in pictures.items():
            self._writer.add_image(f"flow/{name}", picture, step, dataformats="HWC")

    def after_epoch(self, record: EpochRecord) -> None:
        timing = {
            "wall_seconds": record.wall_seconds,
            "cpu_seconds": record.cpu_seconds,
            "pairs_per_second": record.pairs_per_second,
            "peak_memory_bytes": record.peak_memory_bytes,
            **{f"step_seconds_{name}": value for name, value in record.step_seconds.items()},
        }
        if record.peak_device_memory_bytes is not None:
            timing["peak_device_memory_bytes"] = record.peak_device_memory_bytes
        self._add("timing", timing, record.step)
        self._add("phase_seconds", record.phase_seconds, record.step)
        self._add("validation", record.validation or {}, record.step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _add(self, group: str, figures: dict[str, float], step: int) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(f"{group}/{name}", value, step)
