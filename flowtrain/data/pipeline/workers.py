"""Read batches ahead with torch's DataLoader, and turn a dead or stuck worker into a short error."""

import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from flowtrain.data.pipeline.batch import RawBatch
from flowtrain.data.pipeline.shared_batches import SharedBatch, open_slots
from flowtrain.errors import FlowtrainError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
Delivery = tuple[RawBatch, list[str]]  # a batch, and the error of each pair that had to be replaced
_POLL_SECONDS = 1
_BATCHES_AHEAD = 2  # of each worker
_SHARED_MEMORY_IS_FULL = (
    "a loader worker ran out of shared memory; lower train.workers, or enlarge /dev/shm (Docker: --shm-size)"
)
_PINNING_DIED = (
    "the thread that receives the workers' batches died with the error above; "
    "raise `ulimit -n`, or lower train.workers"
)


@dataclass(frozen=True)
class _BatchByStep(Dataset[tuple[SharedBatch, list[str]] | BaseException]):
    """The data set that torch sees. Its item is a whole batch, which the worker leaves in a slot."""

    read: Callable[[int], Delivery]
    slots: list[int]

    def __getitem__(self, step: int) -> tuple[SharedBatch, list[str]] | BaseException:
        try:
            batch, unreadable = self.read(step)
        except (FlowtrainError, MemoryError) as error:
            return error  # If it were raised here, torch would wrap it in a traceback.
        try:
            return SharedBatch.of(batch, self.slots[step % len(self.slots)]), unreadable
        except OSError:
            return FlowtrainError(_SHARED_MEMORY_IS_FULL)


def read_in_workers(
    read: Callable[[int], Delivery],
    steps: range,
    workers: int,
    pinned: bool,
    timeout_minutes: float,
    while_waiting: Callable[[], None],
) -> Generator[Delivery, None, None]:
    """Yield `read(step)` for each step, in order. Closing the generator stops the workers."""
    # torch orders the next batch before we have collected this one, so one more slot is needed.
    with open_slots(_BATCHES_AHEAD * workers + 1) as slots:
        loader = DataLoader(
            _BatchByStep(read, slots),
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            prefetch_factor=_BATCHES_AHEAD,
            multiprocessing_context="fork",
            pin_memory=pinned,
            timeout=_POLL_SECONDS,  # torch looks for a dead worker only when this runs out.
            worker_init_fn=_prepare_worker,
            generator=torch.Generator(),  # leaves torch's global random state alone
        )
        yield from _receive(loader, steps, timeout_minutes, while_waiting)


def _receive(
    loader: DataLoader[Any], steps: range, timeout_minutes: float, while_waiting: Callable[[], None]
) -> Generator[Delivery, None, None]:
    others, on_child_exit = set(multiprocessing.active_children()), signal.getsignal(signal.SIGCHLD)
    deliveries: Any = iter(loader)
    processes = list(set(multiprocessing.active_children()) - others)
    if threading.current_thread() is threading.main_thread() and on_child_exit is not None:
        # Remove torch's SIGCHLD handler, which would raise at any line, even during an update of the weights.
        signal.signal(signal.SIGCHLD, on_child_exit)
    try:
        for _ in steps:
            try:
                delivery = _wait_for(deliveries, timeout_minutes, while_waiting)
            except (RuntimeError, OSError, EOFError) as error:
                if (cause := _explain(error, processes)) is None:
                    raise
                _kill(processes)
                raise FlowtrainError(cause) from None
            if isinstance(delivery, BaseException):
                raise delivery
            batch, unreadable = delivery
            yield batch.collect() if isinstance(batch, SharedBatch) else batch, unreadable
    finally:
        del deliveries
        _kill(processes)  # torch would end a stuck worker with SIGTERM, which ours ignore.


def _wait_for(deliveries: Any, timeout_minutes: float, while_waiting: Callable[[], None]) -> Any:
    started = time.monotonic()
    while not timeout_minutes or time.monotonic() < started + 60 * timeout_minutes:
        try:
            return next(deliveries)
        except RuntimeError as error:
            if not str(error).startswith("DataLoader timed out"):
                raise
        # With a timeout torch never looks at this thread, which receives the batches for a GPU.
        if (pinning := getattr(deliveries, "_pin_memory_thread", None)) and not pinning.is_alive():
            raise RuntimeError(_PINNING_DIED)
        while_waiting()
    raise FlowtrainError(
        f"no batch was read within train.timeout_minutes={timeout_minutes:g}; "
        "check that the data's storage answers, or raise the limit"
    )


def _explain(error: Exception, processes: list[BaseProcess]) -> str | None:
    """Say why the workers failed, or return None if the error is not about them."""
    pinning_died = error.args == (_PINNING_DIED,)
    if pinning_died or not isinstance(error, RuntimeError):  # a connection can break before its process ends
        for process in processes:
            process.join(0.2)
    for code in (process.exitcode for process in processes):
        if code == -signal.SIGKILL:
            return "a loader worker was killed, most likely for lack of memory; lower train.workers"
        if code is not None:
            how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            return f"a loader worker died ({how}); train.workers=0 reads in the main process, and shows why"
    if "Too many open files" in str(error):
        return "the loader workers ran out of open files; raise `ulimit -n`, or lower train.workers"
    return _PINNING_DIED if pinning_died else None


def _kill(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.kill()
        process.join(1)


def _prepare_worker(_worker: int) -> None:
    cv2.setNumThreads(0)
    # Messages go through tqdm, whose own lock spans processes: a killed worker would hold it for ever.
    tqdm.set_lock(threading.RLock())
    # A terminal or a scheduler signals every process, and the main one must finish its step first.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
