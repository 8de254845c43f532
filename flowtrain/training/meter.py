"""Keep a run's position up to date with its steps' figures and times, and make its records."""

import math
import platform
from collections.abc import Callable
from dataclasses import asdict, replace

import torch

from flowtrain.errors import DivergedError
from flowtrain.hooks.base import Progress
from flowtrain.profiling.clock import EpochTimes
from flowtrain.profiling.records import EpochRecord, make_record
from flowtrain.profiling.stragglers import find_straggler
from flowtrain.profiling.usage import Usage
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.ranks import Ranks, shared
from flowtrain.training.optim.scaler import STEPS_TO_SETTLE
from flowtrain.training.state import Means, Position
from flowtrain.training.step import StepFigures
from flowtrain.training.validation import Score

_STEPS_NAMED = 3


class Books:
    """`names` gives the pairs of a step's batch."""

    def __init__(self, config: RunConfig, position: Position, names: Callable[[int], list[str]]) -> None:
        self.position = position
        self._config, self._names = config, names
        self._unread: list[StepFigures] = []
        self._own_times = EpochTimes()  # since this start, which is all that the other ranks know
        # A run too short for a whole streak must not end as if it had trained.
        self._longest_streak = min(config.train.max_skipped_steps, max(2, config.train.steps // 2))
        if config.speed.precision == "float16":
            self._longest_streak += STEPS_TO_SETTLE

    def add_step(self, figures: StepFigures) -> None:
        self._unread.append(figures)
        self.position.step += 1

    def add_times(self, times: EpochTimes, usage: Usage) -> None:
        epoch = self.position.open_epoch
        epoch.times.add(times)
        epoch.usage = epoch.usage.then(usage)
        self._own_times.add(times)

    def read_figures(self) -> None:
        """The only place where training waits for the device."""
        position, unread, self._unread = self.position, self._unread, []
        rows = torch.stack([torch.stack(tuple(one)) for one in unread]).tolist() if unread else []
        for step, row in enumerate(rows, position.step - len(rows)):
            figures = dict(zip(StepFigures._fields, row, strict=True))
            if math.isfinite(figures["gradient_norm"]):
                position.streak = 0
                position.open_epoch.figures.add(figures)
                position.unreported.add(figures)
                continue
            position.streak += 1
            position.open_epoch.skipped_steps += 1
            if position.streak >= self._longest_streak:
                raise shared(self._diverged(range(step + 1 - position.streak, step + 1)))

    def progress(self, learning_rate: float) -> Progress | None:
        """None if every step since the last was skipped."""
        self.read_figures()
        means, self.position.unreported = self.position.unreported, Means()
        if not means.count:
            return None
        return Progress(self.position.step, learning_rate=learning_rate, **_of_all(means))

    def record(self, score: Score | None) -> EpochRecord:
        """Of the epoch so far."""
        position, epoch = self.position, self.position.open_epoch
        steps, batch_size = range(epoch.first_step, position.step), self._config.train.batch_size
        train, scores = _of_all(epoch.figures), score.figures if score else None
        return replace(
            make_record(position.epoch + 1, steps, batch_size, epoch.times, epoch.usage, train, scores),
            validated_on=score.validated_on if score else None,
            interrupted=epoch.interrupted,
            skipped_steps=epoch.skipped_steps,
            skipped_pairs=list(epoch.skipped_pairs),
        )

    def close_epoch(self, score: Score | None, ranks: Ranks) -> EpochRecord:
        record = self.record(score)
        if ranks.count > 1:
            each = ranks.gather({"host": platform.node(), "phase_seconds": self._own_times.phase_seconds})
            straggler = find_straggler(each)
            record = replace(record, ranks=each, straggler=asdict(straggler) if straggler else None)
        self.position, self._own_times = self.position.after_epoch(None), EpochTimes()
        return record

    def _diverged(self, steps: range) -> DivergedError:
        samples = "".join(f"\n  step {n + 1}: {', '.join(self._names(n))}" for n in steps[:_STEPS_NAMED])
        return DivergedError(
            f"training diverged: the loss or a gradient was not finite in {len(steps)} steps in a row, from "
            f"step {steps.start + 1}, so they were skipped. The first had these pairs:{samples}\n"
            "If those are sound, try a lower optimizer.lr, or optimizer.clip_norm=1"
        )


def _of_all(means: Means) -> dict[str, float]:
    return {name: means.of(name) for name in StepFigures._fields}
