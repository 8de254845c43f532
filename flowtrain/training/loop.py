"""The training loop: steps, validation, checkpoint and record, for each epoch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from flowtrain.data.batch import RawBatch
from flowtrain.errors import DivergedError, FlowtrainError
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.hooks import Hook, Progress
from flowtrain.profiling.records import append_record, make_record
from flowtrain.profiling.usage import UsageMeter
from flowtrain.training.checkpoints import Checkpoints
from flowtrain.training.config import RunConfig
from flowtrain.training.step import StepFigures, TrainingStep
from flowtrain.training.validation import Validation


@dataclass
class Loop:
    config: RunConfig
    trainer: TrainingStep
    batches: Iterator[RawBatch]
    validation: Validation | None
    checkpoints: Checkpoints
    records_path: Path
    clock: PhaseClock
    usage: UsageMeter
    hooks: list[Hook]

    def run(self, epochs: list[range]) -> None:
        for hook in self.hooks:
            hook.before_training()
        for epoch, steps in enumerate(epochs, 1):
            figures = self._train(epoch, steps)

            scores = None
            if self.validation and (epoch % self.config.validation.every == 0 or epoch == len(epochs)):
                with self._saving_if_a_file_is_bad(epoch, steps.stop), self.clock.phase("validation"):
                    scores, pictures = self.validation(self.trainer.model)
                for hook in self.hooks:
                    hook.on_pictures(steps.stop, pictures)

            with self.clock.phase("checkpoint"):
                self.checkpoints.save(self.trainer, epoch, steps.stop, scores["epe"] if scores else None)

            times, usage = self.clock.finish_epoch(), self.usage.read()
            record = make_record(epoch, steps, self.config.train.batch_size, times, usage, figures, scores)
            append_record(self.records_path, record)
            for hook in self.hooks:
                hook.after_epoch(record)

    def _train(self, epoch: int, steps: range) -> dict[str, float]:
        """Run an epoch's steps, and return the means of their figures."""
        # At least one step of every epoch is timed.
        timed_from = min(self.config.train.untimed_steps, steps.stop - 1)
        unread: list[StepFigures] = []
        totals = dict.fromkeys(StepFigures._fields, 0.0)
        for step in steps:
            with self.clock.step(warmup=step < timed_from):
                with self._saving_if_a_file_is_bad(epoch - 1, step), self.clock.phase("data_wait"):
                    batch = next(self.batches)
                unread.append(self.trainer(batch, step, self.clock))
                for hook in self.hooks:
                    hook.after_step(step + 1)
                if (step + 1) % self.config.train.log_every == 0 or step in (0, steps[-1]):
                    for name, mean in self._report(unread, step).items():
                        totals[name] += mean * len(unread)
                    unread.clear()
        return {name: total / len(steps) for name, total in totals.items()}

    def _report(self, figures: list[StepFigures], step: int) -> dict[str, float]:
        """The only place where training waits for the device."""
        columns = torch.stack([torch.stack(column) for column in zip(*figures, strict=True)])
        means = dict(zip(StepFigures._fields, columns.mean(1).tolist(), strict=True))
        if not all(map(math.isfinite, means.values())):
            raise DivergedError(
                f"training diverged: the loss or a gradient was not finite by step {step + 1}, and no "
                "checkpoint was overwritten. Try a lower optimizer.lr, or optimizer.clip_norm=1"
            )
        for hook in self.hooks:
            hook.on_progress(Progress(step + 1, learning_rate=self.trainer.learning_rate(step), **means))
        return means

    @contextmanager
    def _saving_if_a_file_is_bad(self, epochs_done: int, steps_done: int) -> Iterator[None]:
        """One damaged file must not cost the hours since the last checkpoint."""
        try:
            yield
        except DivergedError:
            raise
        except FlowtrainError as error:
            if not steps_done or not all(w.isfinite().all() for w in self.trainer.model.parameters()):
                raise
            self.checkpoints.save(self.trainer, epochs_done, steps_done, None)
            raise FlowtrainError(
                f"{error}\nStep {steps_done} is saved in {self.checkpoints.last_path}"
            ) from error
