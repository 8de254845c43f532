"""The training loop: steps, validation, checkpoint and record, for each epoch."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from flowtrain.data.pipeline.batch import RawBatch
from flowtrain.errors import DivergedError, FlowtrainError, WriteError
from flowtrain.hooks.base import Hook
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.records import append_record
from flowtrain.profiling.usage import UsageMeter
from flowtrain.training.checkpointing.checkpoints import Checkpoints
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.ranks import is_shared
from flowtrain.training.memory import IN_A_STEP, explaining_memory_errors
from flowtrain.training.meter import Books
from flowtrain.training.speed import explaining_compile_errors
from flowtrain.training.state import Position
from flowtrain.training.step import TrainingStep
from flowtrain.training.validation import Score, Validation
from flowtrain.training.watch import Watch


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
    start: Position = field(default_factory=Position)
    watch: Watch = field(default_factory=Watch)
    names: Callable[[int], list[str]] = lambda _: []  # of the pairs in a step's batch

    def __post_init__(self) -> None:
        self.books = Books(self.config, self.start, self.names)
        self._timed_from = self.start.step + self.config.train.untimed_steps
        self.watch.skipped = self.start.open_epoch.skipped_pairs
        self._starting_score: Score | None = None

    def validate_start(self) -> None:
        """Trained weights are the score to beat, so best.pt is never worse than they are."""
        if self.validation:
            with self.clock.phase("warmup"):
                self._starting_score = self.validation(self.trainer.model, self.watch)

    def run(self, epochs: list[range]) -> None:
        """`epochs` holds the steps of each that has no record yet. The first may be under way."""
        for hook in self.hooks:
            hook.before_training()
        if score := self._starting_score:
            for hook in self.hooks:
                hook.on_starting_scores(score.figures, score.validated_on)
            self._save(score=score)
        for steps in epochs:
            with self._saving_before_a_stop():
                for step in range(self.books.position.step, steps.stop):
                    self._step(step, ends_epoch=step == steps[-1])
                    self.watch.stop_if_asked()
                    if self.watch.is_save_due and (step < steps[-1] or self.validation):
                        self._save()
                score = self._validate(is_last=steps is epochs[-1])
            self._end_epoch(score)

    def _step(self, step: int, ends_epoch: bool) -> None:
        # At least one step of every epoch is timed.
        with self.clock.step(warmup=step < self._timed_from and not ends_epoch):
            with self.watch.sharing(self.clock), self.clock.phase("data_wait"):
                batch = next(self.batches)
            sys.audit("flowtrain.batch", batch)  # lets `compare` check what was read
            with explaining_memory_errors(IN_A_STEP), explaining_compile_errors():
                self.books.add_step(self.trainer(batch, step, self.clock))
            if step + 1 == self._timed_from and not ends_epoch:
                self.usage.forget_device_peak()  # cuDNN's trials of its algorithms take gigabytes
            for hook in self.hooks:
                hook.after_step(step + 1)
            is_logged = step == 0 or ends_epoch or (step + 1) % self.config.train.log_every == 0
            if is_logged and (progress := self.books.progress(self.trainer.learning_rate(step))):
                for hook in self.hooks:
                    hook.on_progress(progress)

    def _validate(self, is_last: bool) -> Score | None:
        position = self.books.position
        if not self.validation or not (is_last or (position.epoch + 1) % self.config.validation.every == 0):
            return None
        with self.clock.phase("validation"):
            if self.trainer.graphs:
                self.trainer.graphs.make_room()
            score = self.validation(self.trainer.model, self.watch)
        for hook in self.hooks:
            hook.on_pictures(position.step, score.pictures)
        return score

    def _end_epoch(self, score: Score | None) -> None:
        self._save(ends_epoch=True, score=score)
        self.books.add_times(self.clock.finish_epoch(), self.usage.read())
        record = self.books.close_epoch(score, self.watch.ranks)
        self.watch.skipped = self.books.position.open_epoch.skipped_pairs
        with self.watch.ranks.together():
            if self.watch.ranks.is_first:
                append_record(self.records_path, record)
            for hook in self.hooks:
                hook.after_epoch(record)

    def _save(self, ends_epoch: bool = False, score: Score | None = None) -> None:
        self.books.read_figures()
        self.books.add_times(self.clock.finish_epoch(), self.usage.read())
        position = self.books.position
        if ends_epoch:
            # Used only if the run is killed before the epoch's line is written.
            position = position.after_epoch(asdict(self.books.record(score)) | {"interrupted": True})
        with self.clock.phase("checkpoint"), self.watch.ranks.together():
            for hook in self.hooks:
                hook.before_checkpoint(position.step)
            if self.watch.ranks.is_first:
                self.checkpoints.save(self.trainer, position, score)
        self.watch.note_save()

    @contextmanager
    def _saving_before_a_stop(self) -> Iterator[None]:
        """A signal or a fault must not cost the steps since the last checkpoint."""
        try:
            yield
        except (DivergedError, WriteError):
            raise
        except FlowtrainError as error:
            all_are_here = self.watch.ranks.count == 1 or is_shared(error)
            if all_are_here and self.books.position.step > self.books.position.open_epoch.first_step:
                self._save()
            raise
