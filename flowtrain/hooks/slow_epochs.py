"""Warn of an epoch that is clearly slower than those before it."""

import logging
from dataclasses import asdict

from flowtrain.hooks.base import Hook
from flowtrain.profiling.pace import Pace, pace_of, slowdown
from flowtrain.profiling.records import EpochRecord

log = logging.getLogger(__name__)


class SlowEpochHook(Hook):
    def __init__(self, profiled_steps: range) -> None:
        self._profiled = profiled_steps
        self._earlier: list[Pace] = []

    def after_epoch(self, record: EpochRecord) -> None:
        # The profilers start in the step before their window.
        if record.interrupted or (
            self._profiled
            and record.step - record.steps < self._profiled.stop
            and record.step >= self._profiled.start
        ):
            return
        pace = pace_of(asdict(record))
        if slow := slowdown(pace, self._earlier):
            log.warning("epoch %d took %s", record.epoch, slow.describe())
        self._earlier.append(pace)
