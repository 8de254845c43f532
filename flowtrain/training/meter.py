"""Add up the steps' metrics and times in the run's state, and turn them into reports for the hooks."""

import math
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import torch

from flowtrain.errors import DivergedError
from flowtrain.hooks.base import Progress
from flowtrain.profiling.clock import EpochTimes, PhaseClock
from flowtrain.profiling.records import FORMAT_VERSION, EpochRecord, summarize_steps
from flowtrain.profiling.stragglers import find_straggler
from flowtrain.profiling.usage import UsageMeter
from flowtrain.training.config import LoopConfig
from flowtrain.training.distributed.ranks import Ranks, on_all_ranks
from flowtrain.training.state import RunningMeans, TrainState
from flowtrain.training.step import StepMetrics
from flowtrain.training.validation import Score

_STEPS_NAMED = 3  # in the message about a diverged run
_STEPS_FOR_A_LOSS_SCALE_TO_SETTLE = 24  # each overflow halves it, so this takes it from 2**16 to 2**-8


class Meter:
    """`pair_names(step)` names the pairs in that step's batch."""

    def __init__(
        self,
        state: TrainState,
        config: LoopConfig,
        clock: PhaseClock,
        usage: UsageMeter,
        pair_names: Callable[[int], list[str]],
        scales_loss: bool,
    ) -> None:
        self.clock = clock
        self._state, self._config, self._usage, self._pair_names = state, config, usage, pair_names
        self._first_timed_step = state.step + config.untimed_steps
        self._on_device: list[StepMetrics] = []
        self._own_times = EpochTimes()  # leaves out what came before a resume, which only rank 0 knows
        # It is at most half of the run, since a very short one must not end as if it had trained.
        self._longest_streak = min(config.max_skipped_steps, max(2, config.steps // 2))
        if scales_loss:
            self._longest_streak += _STEPS_FOR_A_LOSS_SCALE_TO_SETTLE

    @contextmanager
    def timing_step(self, ends_epoch: bool) -> Iterator[None]:
        """The first steps count as warm-up, but an epoch's last never does, so that each has a timed step."""
        is_warmup = self._state.step < self._first_timed_step and not ends_epoch
        with self.clock.step(is_warmup):
            yield
        if is_warmup and self._state.step == self._first_timed_step:
            self._usage.forget_device_peak()  # cuDNN takes gigabytes while it tries its algorithms

    def add(self, metrics: StepMetrics) -> None:
        self._on_device.append(metrics)

    def progress_if_due(self, learning_rate: float, ends_epoch: bool) -> Progress | None:
        """The means since the last report. There is no report if every step since then was skipped."""
        state = self._state
        if not (state.step == 1 or ends_epoch or state.step % self._config.log_every == 0):
            return None
        self._read_metrics()
        means, state.unreported = state.unreported, RunningMeans()
        return Progress(state.step, learning_rate=learning_rate, **_means(means)) if means.count else None

    def flush(self) -> None:
        """Bring the state up to date with all metrics and times so far."""
        self._read_metrics()
        times, epoch = self.clock.take_times(), self._state.open_epoch
        epoch.times.add(times)
        epoch.usage = epoch.usage.then(self._usage.read())
        self._own_times.add(times)

    def record(self, score: Score | None) -> EpochRecord:
        """The record of the open epoch, as of the last `flush`."""
        state, epoch, batch_size = self._state, self._state.open_epoch, self._config.batch_size
        steps = state.step - epoch.first_step
        step_seconds = summarize_steps(epoch.times, steps)
        return EpochRecord(
            format_version=FORMAT_VERSION,
            epoch=state.epoch + 1,
            step=state.step,
            steps=steps,
            pairs=steps * batch_size,
            wall_seconds=sum(epoch.times.phase_seconds.values()),
            pairs_per_second=batch_size / step_seconds["mean"],
            step_seconds=step_seconds,
            phase_seconds=dict(epoch.times.phase_seconds),
            train=_means(epoch.figures),
            validation=score.metrics if score else None,
            validated_on=score.validated_on if score else None,
            interrupted=epoch.interrupted,
            skipped_steps=epoch.skipped_steps,
            skipped_pairs=list(epoch.skipped_pairs),
            **asdict(epoch.usage),
        )

    def finish_epoch(self, score: Score | None, ranks: Ranks) -> EpochRecord:
        """Return the epoch's final record, and move the state on to the next epoch."""
        self.flush()
        record = self.record(score)
        if ranks.world_size > 1:
            each = ranks.all_gather({"host": platform.node(), "phase_seconds": self._own_times.phase_seconds})
            straggler = find_straggler(each)
            record = replace(record, ranks=each, straggler=asdict(straggler) if straggler else None)
        self._state.begin_next_epoch()
        self._own_times = EpochTimes()
        return record

    def _read_metrics(self) -> None:
        """Wait for the device and fetch its metrics. Only here does the host learn of skipped steps."""
        state, waiting, self._on_device = self._state, self._on_device, []
        rows = torch.stack([torch.stack(tuple(metrics)) for metrics in waiting]).tolist() if waiting else []
        for step, row in enumerate(rows, state.step - len(rows)):
            metrics = dict(zip(StepMetrics._fields, row, strict=True))
            if math.isfinite(metrics["gradient_norm"]):
                state.streak = 0
                state.open_epoch.figures.add(metrics)
                state.unreported.add(metrics)
                continue
            state.streak += 1
            state.open_epoch.skipped_steps += 1
            if state.streak >= self._longest_streak:
                raise on_all_ranks(self._diverged(range(step + 1 - state.streak, step + 1)))

    def _diverged(self, steps: range) -> DivergedError:
        pairs = "".join(f"\n  step {n + 1}: {', '.join(self._pair_names(n))}" for n in steps[:_STEPS_NAMED])
        return DivergedError(
            f"training diverged: the loss or a gradient was not finite in {len(steps)} steps in a row, from "
            f"step {steps.start + 1}, so they were skipped. The first had these pairs:{pairs}\n"
            "If those are sound, try a lower optimizer.lr, or optimizer.clip_norm=1"
        )


def _means(means: RunningMeans) -> dict[str, float]:
    return {name: means.mean(name) for name in StepMetrics._fields}
