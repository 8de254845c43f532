"""How far a run has come, with all that its records need of the epoch so far. Checkpoints store it."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from flowtrain.profiling.clock import EpochTimes
from flowtrain.profiling.usage import Usage

Figures = dict[str, float]


@dataclass
class Means:
    """Summed step by step, so the result does not depend on when the figures were read."""

    totals: Figures = field(default_factory=dict)
    count: int = 0

    def add(self, figures: Figures) -> None:
        self.totals = {name: self.totals.get(name, 0.0) + value for name, value in figures.items()}
        self.count += 1

    def of(self, name: str) -> float:
        return self.totals[name] / self.count if self.count else math.nan


@dataclass
class OpenEpoch:
    first_step: int = 0
    figures: Means = field(default_factory=Means)
    times: EpochTimes = field(default_factory=EpochTimes)
    usage: Usage = field(default_factory=lambda: Usage(0.0, 0.0, 0, 0, None))
    skipped_steps: int = 0
    skipped_pairs: list[str] = field(default_factory=list)
    interrupted: bool = False


@dataclass
class Position:
    step: int = 0  # steps done
    epoch: int = 0  # epochs done
    open_epoch: OpenEpoch = field(default_factory=OpenEpoch)
    unreported: Means = field(default_factory=Means)  # since the last point of the curves
    streak: int = 0  # of skipped steps, up to this one
    # Of the epoch that has just ended. Its line is written after its checkpoint, and a kill can come between.
    record: dict[str, Any] | None = None

    def after_epoch(self, record: dict[str, Any] | None) -> "Position":
        return replace(self, epoch=self.epoch + 1, open_epoch=OpenEpoch(self.step), record=record)

    def entries(self) -> dict[str, Any]:
        """Plain values only, for torch.load(weights_only=True)."""
        stored = asdict(self)
        return {"epoch": stored.pop("epoch"), "step": stored.pop("step"), "position": stored}

    @staticmethod
    def of(checkpoint: dict[str, Any], recorded_step: int) -> "Position":
        """`recorded_step` ends the last recorded epoch, for a checkpoint that holds only the two counts."""
        step, epoch, stored = checkpoint["step"], checkpoint["epoch"], checkpoint.get("position")
        if stored is None:
            return Position(step, epoch, OpenEpoch(recorded_step))
        part = stored["open_epoch"]
        nested = {
            "figures": Means(**part["figures"]),
            "times": EpochTimes(**part["times"]),
            "usage": Usage(**part["usage"]),
        }
        rest = Means(**stored["unreported"]), stored["streak"], stored["record"]
        return Position(step, epoch, OpenEpoch(**part | nested), *rest)
