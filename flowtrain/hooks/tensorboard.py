"""Curves, pictures and hyperparameters for TensorBoard."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter

from flowtrain.atomic import naming_write_errors
from flowtrain.data.sample import Frame
from flowtrain.hooks.base import Hook, Progress
from flowtrain.hooks.scalars import (
    Hyperparameters,
    Scalars,
    epoch_scalars,
    in_unicode,
    progress_scalars,
    score_scalars,
)
from flowtrain.profiling.records import SCORES, EpochRecord

_EVENT_FILES = "events.out.tfevents.*"  # the next part of the name is the time in seconds


class TensorBoardHook(Hook):
    """TensorBoard hides whatever an earlier start of the run wrote from `first_step` on."""

    def __init__(
        self, run_dir: Path, first_step: int, hyperparameters: Hyperparameters | None = None
    ) -> None:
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
            if hyperparameters:
                # `add_hparams` would make a second run. With no trial id, the row is named after this run.
                summary = hparams_pb(hyperparameters, trial_id="")
                self._writer._get_file_writer().add_summary(summary, first_step)
            self._writer.flush()  # A later write would bring the file back after a failed run has removed it.
            self._stack = stack.pop_all()

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        self._add_scalars(0, score_scalars(scores, validated_on))

    def on_progress(self, progress: Progress) -> None:
        self._add_scalars(progress.step, progress_scalars(progress))

    def on_pictures(self, step: int, pictures: dict[str, Frame]) -> None:
        with self._writing() as writer:
            for name, picture in pictures.items():
                writer.add_image(in_unicode(f"flow/{name}"), picture, step, dataformats="HWC")

    def before_checkpoint(self, step: int) -> None:
        with self._writing(), self._path.open("ab") as file:
            os.fsync(file.fileno())

    def after_epoch(self, record: EpochRecord) -> None:
        self._add_scalars(record.step, epoch_scalars(record))

    def close(self) -> None:
        with suppress(OSError):  # `_writing` has reported it already
            self._stack.close()

    def _add_scalars(self, step: int, scalars: Scalars) -> None:
        with self._writing() as writer:
            for name, value in scalars.items():
                writer.add_scalar(name, value, step)
            for name in SCORES:  # The HParams tab shows only the first few curves by name.
                if (score := scalars.get(f"validation/{name}")) is not None:
                    writer.add_scalar(f"hparams/validation_{name}", score, step)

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
