"""What can come between two steps: a fault, a signal, unreadable pairs, or the time for a checkpoint."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from flowtrain.errors import FlowtrainError, StoppedError
from flowtrain.profiling.clock import PhaseClock
from flowtrain.training.config import LoopConfig
from flowtrain.training.distributed.ranks import Ranks, shared
from flowtrain.training.signals import StopRequest

log = logging.getLogger(__name__)


class _News(NamedTuple):
    unreadable: list[str]
    fault: FlowtrainError | None
    signal_number: int | None
    is_save_due: bool


class Watch:
    """Every rank learns of these at the same point, so all of them go on, save or stop together."""

    def __init__(self, ranks: Ranks | None = None, most_unreadable: int = 0, minutes: float | None = None):
        self.ranks, self.stop = ranks or Ranks(), StopRequest()
        self.is_save_due = False
        self.skipped: list[str] = []  # why, for each unreadable pair of this epoch
        self._most_unreadable, self._minutes = most_unreadable, minutes
        self._unshared: list[str] = []
        self._named: set[str] = set()
        self._saved_at = time.monotonic()

    def note_unreadable(self, causes: list[str]) -> None:
        self._unshared += causes

    def note_save(self) -> None:
        self.is_save_due, self._saved_at = False, time.monotonic()

    def stop_if_asked(self) -> None:
        """A lone process need not wait for its next batch first."""
        if self.ranks.count == 1:
            self.give_up_if_asked()

    def give_up_if_asked(self) -> None:
        """For a long wait inside `sharing`, which tells the other ranks."""
        if self.stop.number is not None:
            raise _stopped(self.stop.number)

    @contextmanager
    def sharing(self, clock: PhaseClock | None = None) -> Iterator[None]:
        """After the block the ranks exchange their news. It raises what stops any of them."""
        fault = None
        try:
            yield
        except FlowtrainError as error:
            fault = error
        is_due = self._minutes is not None and time.monotonic() > self._saved_at + 60 * self._minutes
        own, self._unshared = _News(self._unshared, fault, self.stop.number, is_due), []
        with clock.phase("rank_wait") if clock and self.ranks.count > 1 else nullcontext():
            all_news = self.ranks.gather_rare(own if any(own) else None)
        for news in all_news:
            if news.signal_number is not None:
                raise _stopped(news.signal_number)
            if news.fault:
                raise shared(news.fault)
            self._skip(news.unreadable)
            self.is_save_due |= news.is_save_due

    def _skip(self, causes: list[str]) -> None:
        for cause in causes:
            if cause not in self._named:
                if len(self._named) == self._most_unreadable:
                    raise shared(FlowtrainError(f"{cause}\n{_too_many(self._most_unreadable)}"))
                self._named.add(cause)
                log.warning("skipped an unreadable pair: %s", cause)
            if cause not in self.skipped:
                self.skipped.append(cause)


def unreadable_limit(config: LoopConfig, pairs: int) -> int:
    if config.max_unreadable_pairs is not None:
        return config.max_unreadable_pairs
    return min(100, max(3, pairs // 100), pairs // 2)


def _too_many(limit: int) -> str:
    return (
        f"That makes {limit + 1} unreadable pair(s), and train.max_unreadable_pairs allows {limit}; "
        "`flowtrain check-data` lists them all"
    )


def _stopped(number: int) -> FlowtrainError:
    return shared(StoppedError(f"stopped by {signal.Signals(number).name}", number))
