"""Turn a signal into a request to stop, which the loop honours between steps."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flowtrain.data.pipeline.workers import STOP_SIGNALS

_ECHO_SECONDS = 1.0  # a wrapper such as `timeout` passes on the Ctrl-C that its child also got


@dataclass
class StopSignal:
    number: int | None = None  # of the first signal
    _since: float = 0.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A second Ctrl-C raises KeyboardInterrupt, for a run that cannot reach the end of its step."""
        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        before = {n: signal.signal(n, self._note) for n in numbers if n != signal.SIGHUP or not under_nohup}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _frame: object) -> None:
        if self.number is None:
            self.number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._since + _ECHO_SECONDS:
            raise KeyboardInterrupt
