"""The training loop. The step that it repeats is in step.py."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flowtrain.data.pipeline.batch import RawBatch
from flowtrain.errors import DivergedError, FlowtrainError, WriteError
from flowtrain.hooks.hook_list import HookList
from flowtrain.training.checkpointing.checkpointer import Checkpointer
from flowtrain.training.distributed.coordinator import Coordinator
from flowtrain.training.meter import Meter
from flowtrain.training.state import TrainState
from flowtrain.training.step import TrainStep
from flowtrain.training.validation import Score, Validator


@dataclass
class Trainer:
    state: TrainState  # how far the run has come
    epoch_ends: list[int]  # the step at which each remaining epoch ends
    batches: Iterator[RawBatch]
    train_step: TrainStep  # holds the model and the optimizer
    validator: Validator | None
    checkpointer: Checkpointer
    meter: Meter  # adds up metrics and times
    coordinator: Coordinator  # tells all ranks when to save or stop
    hooks: HookList

    def train(self, validate_first: bool) -> None:
        self._start(validate_first)
        for epoch_end in self.epoch_ends:
            with self._checkpoint_on_error():
                while self.state.step < epoch_end:
                    self._take_step(ends_epoch=self.state.step + 1 == epoch_end)
                    self.coordinator.stop_early_if_asked()
                    is_about_to_save = self.state.step == epoch_end and not self.validator  # just below
                    if self.coordinator.checkpoint_is_due and not is_about_to_save:
                        self._checkpoint()
                score = self._validate(is_last_epoch=epoch_end == self.epoch_ends[-1])
            self._checkpoint(score, ends_epoch=True)
            record = self.meter.finish_epoch(score, self.coordinator.ranks)
            with self.coordinator.ranks.sharing_errors():
                self.hooks.after_epoch(record)

    def _take_step(self, ends_epoch: bool) -> None:
        clock = self.meter.clock
        with self.meter.timing_step(ends_epoch):
            with self.coordinator.sync_after(clock), clock.phase("data_wait"):
                batch = next(self.batches)
            sys.audit("flowtrain.batch", batch)  # lets `compare` check what was read

            self.meter.add(self.train_step(batch, self.state.step, clock))
            self.state.step += 1

            self.hooks.after_step(self.state.step)
            if progress := self.meter.progress_if_due(self.train_step.schedule.last_rate, ends_epoch):
                self.hooks.on_progress(progress)

    def _start(self, validate_first: bool) -> None:
        """If asked, score and save the initial weights, so that best.pt is never worse than they are."""
        score = None
        if validate_first and self.validator:
            with self.meter.clock.phase("warmup"):
                self.train_step.seed(self.state.step, "validation")
                score = self.validator(self.train_step.model, self.coordinator)
        self.hooks.before_training()
        if score:
            self.hooks.on_starting_scores(score.metrics, score.validated_on)
            self._checkpoint(score)

    def _validate(self, is_last_epoch: bool) -> Score | None:
        if not self.validator or not (is_last_epoch or (self.state.epoch + 1) % self.validator.every == 0):
            return None
        with self.meter.clock.phase("validation"):
            self.train_step.graphs.make_room()
            self.train_step.seed(self.state.step, "validation")
            score = self.validator(self.train_step.model, self.coordinator)
        self.hooks.on_pictures(self.state.step, score.pictures)
        return score

    def _checkpoint(self, score: Score | None = None, ends_epoch: bool = False) -> None:
        self.meter.flush()
        state = self.state.after_epoch(self.meter.record(score)) if ends_epoch else self.state
        with self.meter.clock.phase("checkpoint"), self.coordinator.ranks.sharing_errors():
            self.hooks.before_checkpoint(state.step)
            if self.coordinator.ranks.is_main:
                self.checkpointer.save(self.train_step, state, score)
        self.coordinator.note_checkpoint()

    @contextmanager
    def _checkpoint_on_error(self) -> Iterator[None]:
        """A signal or a fault must not cost the steps since the last checkpoint."""
        try:
            yield
        except (DivergedError, WriteError):
            raise  # the weights are not worth saving, or cannot be saved
        except FlowtrainError as error:
            # Saving takes every rank, and one that did not get this error would never join in.
            all_ranks_failed = self.coordinator.ranks.world_size == 1 or error.on_all_ranks
            has_new_steps = self.state.step > self.state.open_epoch.first_step
            if all_ranks_failed and has_new_steps and not self.train_step.is_half_updated:
                self._checkpoint()
            raise
