"""Let all ranks go on, save or stop together, so that none is left waiting for another.

Any one rank may meet an error, a signal, an unreadable pair, or the time for a checkpoint. The ranks exchange
such news before each step and after each validation pair. A lone process goes through the same code.
"""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from flowtrain.errors import FlowtrainError, StoppedError
from flowtrain.profiling.clock import PhaseClock
from flowtrain.training.distributed.ranks import Ranks, on_all_ranks
from flowtrain.training.state import TrainState
from flowtrain.training.stop_signal import StopSignal

log = logging.getLogger(__name__)


class _News(NamedTuple):
    unreadable: list[str]
    error: FlowtrainError | None
    signal_number: int | None
    checkpoint_is_due: bool


class Coordinator:
    def __init__(
        self, ranks: Ranks, state: TrainState, max_unreadable_pairs: int, checkpoint_minutes: float | None
    ) -> None:
        self.ranks, self.stop_signal = ranks, StopSignal()
        self.checkpoint_is_due = False
        self._state, self._max_unreadable, self._minutes = state, max_unreadable_pairs, checkpoint_minutes
        self._newly_unreadable: list[str] = []
        self._all_unreadable: set[str] = set()
        self._saved_at = time.monotonic()

    def note_unreadable(self, messages: list[str]) -> None:
        self._newly_unreadable += messages

    def note_checkpoint(self) -> None:
        self.checkpoint_is_due, self._saved_at = False, time.monotonic()

    def stop_if_asked(self) -> None:
        """For a long wait inside `sync_after`, which passes the error on to the other ranks."""
        if self.stop_signal.number is not None:
            raise _stopped(self.stop_signal.number)

    def stop_early_if_asked(self) -> None:
        """A lone process has nobody to tell, so it need not wait for the next `sync_after`."""
        if self.ranks.world_size == 1:
            self.stop_if_asked()

    @contextmanager
    def sync_after(self, clock: PhaseClock | None = None) -> Iterator[None]:
        """Exchange news with the other ranks after the block, and raise whatever stops any of them."""
        own_error = None
        try:
            yield
        except FlowtrainError as error:
            own_error = error
        is_due = self._minutes is not None and time.monotonic() > self._saved_at + 60 * self._minutes
        own_news = _News(self._newly_unreadable, own_error, self.stop_signal.number, is_due)
        self._newly_unreadable = []
        with clock.phase("rank_wait") if clock and self.ranks.world_size > 1 else nullcontext():
            all_news = self.ranks.gather_if_any(own_news if any(own_news) else None)
        for news in all_news:
            if news.signal_number is not None:
                raise _stopped(news.signal_number)
            if news.error:
                raise on_all_ranks(news.error)
            for message in news.unreadable:
                self._count_unreadable(message)
            self.checkpoint_is_due |= news.checkpoint_is_due

    def _count_unreadable(self, message: str) -> None:
        if message not in self._all_unreadable:
            if len(self._all_unreadable) == (limit := self._max_unreadable):
                too_many = (
                    f"That makes {limit + 1} unreadable pair(s), and train.max_unreadable_pairs allows "
                    f"{limit}; `flowtrain check-data` lists them all"
                )
                raise on_all_ranks(FlowtrainError(f"{message}\n{too_many}"))
            self._all_unreadable.add(message)
            log.warning("skipped an unreadable pair: %s", message)
        if message not in self._state.open_epoch.skipped_pairs:
            self._state.open_epoch.skipped_pairs.append(message)


def _stopped(number: int) -> FlowtrainError:
    return on_all_ranks(StoppedError(f"stopped by {signal.Signals(number).name}", number))
