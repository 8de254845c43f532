"""Give both sides the same cores in the same state, and notice when there are too few."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

_NUMBERS_A_THREAD = 2**15  # the fewest for which torch uses one
_QUICK_SECONDS, _QUICK_IN_A_ROW, _LONGEST_RUN_UP_SECONDS = 0.0003, 8, 0.02


@contextmanager
def on_core(core: int | None) -> Iterator[None]:
    """A thread tends to stay on its core, and one core can be a third slower than the next for minutes."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core} if core in allowed and core is not None else allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def run_up(core: int | None) -> None:
    """Threads that wake together share a core at first, so this delays a turn until they have spread."""
    time.sleep(0.001)  # lets flowtrain, and the side that is being frozen, leave the cores
    threads = 1 if torch.cuda.is_initialized() else torch.get_num_threads()
    numbers = torch.ones(_NUMBERS_A_THREAD * threads, device="cpu")  # any new thread starts before the move
    with on_core(core):
        quick, deadline = 0, time.perf_counter() + _LONGEST_RUN_UP_SECONDS
        while quick < _QUICK_IN_A_ROW and (start := time.perf_counter()) < deadline:
            numbers.fill_(1)
            quick = quick + 1 if time.perf_counter() - start < _QUICK_SECONDS else 0


def queued_seconds() -> float:
    """How long this process's threads have waited for a core."""
    nanoseconds = 0
    for path in glob.glob("/proc/self/task/*/schedstat"):
        with suppress(OSError), open(path, "rb") as file:  # the thread may have ended
            nanoseconds += int(file.read().split()[1])
    return nanoseconds / 1e9
