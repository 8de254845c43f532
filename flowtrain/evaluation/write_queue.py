"""Write pairs' files on other threads, without letting the network get far ahead of the disk."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

PAIRS_IN_WRITING = 4


class WriteQueue:
    """On the caller's thread, calls `advance` for each written pair and raises the earliest error."""

    def __init__(self, advance: Callable[[], object]) -> None:
        self._advance = advance
        self._pool = ThreadPoolExecutor(2 * PAIRS_IN_WRITING, "flowtrain-write")  # a flow and a picture each
        self._pairs: deque[list[Future[None]]] = deque()

    def start(self, write: Callable[..., None], *arguments: object) -> Future[None]:
        return self._pool.submit(write, *arguments)

    def add_pair(self, writes: list[Future[None]]) -> None:
        """Add one pair's writes, and wait while too many pairs are unwritten."""
        self._pairs.append(writes)
        self._collect(leaving=PAIRS_IN_WRITING)

    def close(self) -> None:
        """Finish every pair, so that an error or Ctrl-C loses none that was computed."""
        try:
            self._collect(leaving=0)
        finally:
            self._pool.shutdown()

    def _collect(self, leaving: int) -> None:
        while self._pairs and (len(self._pairs) > leaving or all(write.done() for write in self._pairs[0])):
            for write in self._pairs[0]:
                write.result()  # A failed pair stays first in line, so `close` raises its error too.
            self._pairs.popleft()
            self._advance()
