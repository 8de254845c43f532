"""Read on other threads while the caller works on what was read before."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")
READS_AHEAD = 4


def read_ahead(reads: Iterable[Callable[[], Result]], threads: int) -> Generator[Result, None, None]:
    """Each read's result, or its error, in order. Closing this waits for the reads that have begun."""
    pool = ThreadPoolExecutor(threads, "flowtrain-read")
    pending: deque[Future[Result]] = deque()
    try:
        for read in reads:
            pending.append(pool.submit(read))
            if len(pending) > READS_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
