"""How far a run has come, and the sums of the epoch so far. Checkpoints store the fields by these names."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from flowtrain.profiling.clock import EpochTimes
from flowtrain.profiling.records import EpochRecord
from flowtrain.profiling.usage import Usage


@dataclass
class RunningMeans:
    """Adds one step at a time, so the result does not depend on when the device was read."""

    totals: dict[str, float] = field(default_factory=dict)
    count: int = 0

    def add(self, metrics: dict[str, float]) -> None:
        self.totals = {name: self.totals.get(name, 0.0) + value for name, value in metrics.items()}
        self.count += 1

    def mean(self, name: str) -> float:
        return self.totals[name] / self.count if self.count else math.nan


@dataclass
class OpenEpoch:
    """The epoch that is under way."""

    first_step: int = 0
    figures: RunningMeans = field(default_factory=RunningMeans)  # the steps' metrics
    times: EpochTimes = field(default_factory=EpochTimes)
    usage: Usage = field(default_factory=lambda: Usage(0.0, 0.0, 0, 0, None))
    skipped_steps: int = 0
    skipped_pairs: list[str] = field(default_factory=list)  # the error message of each unreadable pair
    interrupted: bool = False


@dataclass
class TrainState:
    step: int = 0  # steps done
    epoch: int = 0  # epochs done
    open_epoch: OpenEpoch = field(default_factory=OpenEpoch)
    unreported: RunningMeans = field(default_factory=RunningMeans)  # metrics since the last progress report
    streak: int = 0  # how many steps in a row have been skipped
    record: dict[str, Any] | None = None  # see `after_epoch`

    def begin_next_epoch(self) -> None:
        self.epoch += 1
        self.open_epoch = OpenEpoch(self.step)

    def after_epoch(self, record: EpochRecord) -> "TrainState":
        """A copy for the checkpoint that ends the epoch.

        It holds the epoch's record too, so that a resume can restore the record if the process dies before
        appending it to epochs.jsonl.
        """
        state = replace(self, record=asdict(record) | {"interrupted": True})
        state.begin_next_epoch()
        return state

    def state_dict(self) -> dict[str, Any]:
        """The checkpoint's entries. They are plain values, which torch.load(weights_only=True) accepts."""
        stored = asdict(self)
        return {"epoch": stored.pop("epoch"), "step": stored.pop("step"), "position": stored}

    @staticmethod
    def from_checkpoint(checkpoint: dict[str, Any], last_recorded_step: int) -> "TrainState":
        """A checkpoint may have no "position". Its epoch then began at `last_recorded_step`."""
        step, epoch, stored = checkpoint["step"], checkpoint["epoch"], checkpoint.get("position")
        if stored is None:
            return TrainState(step, epoch, OpenEpoch(last_recorded_step))
        nested = {"figures": RunningMeans, "times": EpochTimes, "usage": Usage}
        fields = stored["open_epoch"]
        open_epoch = OpenEpoch(**fields | {name: kind(**fields[name]) for name, kind in nested.items()})
        unreported = RunningMeans(**stored["unreported"])
        return TrainState(step, epoch, open_epoch, unreported, stored["streak"], stored["record"])
