"""Curves and pictures for TensorBoard, against the step."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from torch.utils.tensorboard import SummaryWriter

from flowtrain.atomic import naming_write_errors
from flowtrain.data.sample import Frame
from flowtrain.hooks.base import Hook, Progress
from flowtrain.profiling.records import HELD_OUT, EpochRecord

_EVENT_FILES = "events.out.tfevents.*"  # the next part of the name is the time in seconds


class TensorBoardHook(Hook):
    """TensorBoard hides whatever an earlier start of the run wrote from `first_step` on."""

    def __init__(self, run_dir: Path, first_step: int) -> None:
        with ExitStack() as stack, naming_write_errors(run_dir):
            stack.enter_context(_writer_errors_unprinted())
            _backdate_event_files(run_dir)
            earlier = set(run_dir.glob(_EVENT_FILES))
            self._writer = SummaryWriter(_in_utf8(run_dir, stack), purge_step=first_step)
            stack.callback(self._writer.close)
            self._path = max(set(run_dir.glob(_EVENT_FILES)) - earlier)
            # TensorBoard ignores a run's first such event, and a stored run may have none yet.
            restart = Event(session_log=SessionLog(status=SessionLog.START))
            self._writer._get_file_writer().add_event(restart, first_step)
            self._stack = stack.pop_all()

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        self._add_scalars(0, {_score_group(validated_on): scores})

    def on_progress(self, progress: Progress) -> None:
        metrics = {name: value for name, value in vars(progress).items() if name != "step"}
        self._add_scalars(progress.step, {"train": metrics})

    def on_pictures(self, step: int, pictures: dict[str, Frame]) -> None:
        with self._writing() as writer:
            for name, picture in pictures.items():
                tag = f"flow/{name}".encode(errors="replace").decode()
                writer.add_image(tag, picture, step, dataformats="HWC")

    def before_checkpoint(self, step: int) -> None:
        with self._writing(), self._path.open("ab") as file:
            os.fsync(file.fileno())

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
        self._add_scalars(record.step, groups)

    def close(self) -> None:
        with suppress(OSError):  # `_writing` has reported it already
            self._stack.close()

    def _add_scalars(self, step: int, groups: dict[str, dict[str, float]]) -> None:
        with self._writing() as writer:
            for group, values in groups.items():
                for name, value in values.items():
                    writer.add_scalar(f"{group}/{name}", value, step)

    @contextmanager
    def _writing(self) -> Iterator[SummaryWriter]:
        """Wait for the writer's thread, so that a kill loses nothing and its work delays no later step."""
        with naming_write_errors(self._path):
            yield self._writer
            self._writer.flush()


@contextmanager
def _writer_errors_unprinted() -> Iterator[None]:
    """On a full disk the writer's thread would print a traceback, besides the error that we raise."""

    def report(error: threading.ExceptHookArgs) -> None:
        is_writer = type(error.thread).__module__.startswith("tensorboard.")
        if not (is_writer and isinstance(error.exc_value, OSError)):
            before(error)

    before, threading.excepthook = threading.excepthook, report
    try:
        yield
    finally:
        threading.excepthook = before


def _backdate_event_files(run_dir: Path) -> None:
    """TensorBoard reads files in the order of their names, and the last host's clock may be ahead."""
    names = [path.name.split(".") for path in sorted(run_dir.glob(_EVENT_FILES))]
    names = [parts for parts in names if parts[3].isdecimal()]
    if names and (ahead := int(names[-1][3]) + 1 - int(time.time())) > 0:
        for parts in names:
            earlier = [*parts[:3], f"{int(parts[3]) - ahead:010d}", *parts[4:]]
            (run_dir / ".".join(parts)).rename(run_dir / ".".join(earlier))


def _in_utf8(folder: Path, stack: ExitStack) -> str:
    """SummaryWriter fails on a path in any other encoding, so such a folder is named by a descriptor."""
    if os.fsencode(folder).decode(errors="replace") == str(folder):
        return str(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return f"/proc/self/fd/{descriptor}"


def _score_group(validated_on: str | None) -> str:
    """Scores of other pairs than the held-out ones get curves of their own."""
    return "validation" if validated_on in (HELD_OUT, None) else f"on {validated_on}".replace(" ", "_")
