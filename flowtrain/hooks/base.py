"""Observers of a training run."""

from dataclasses import dataclass

from flowtrain.data.sample import Frame
from flowtrain.profiling.records import EpochRecord


@dataclass(frozen=True)
class Progress:
    """Means over the steps since the last report, without those that were skipped."""

    step: int  # steps done
    loss: float
    epe: float
    zero_flow_epe: float  # what predicting no motion scores on the same batches
    gradient_norm: float  # before clipping
    learning_rate: float  # of the last step


class Hook:
    """Hooks watch and never steer. They are called in this order:

    before_training        again each time the run is resumed
    on_starting_scores     if a new run starts from trained weights
    for each epoch:
        for each step:
            after_step
            on_progress    every train.log_every steps, at the run's first and at an epoch's last
            before_checkpoint  if one is due, or the run is asked to stop
        on_pictures        if the epoch was validated
        before_checkpoint
        after_epoch
    close                  also after an error

    Their time counts as the phase "other". Under torchrun, only rank 0 has hooks.
    """

    def before_training(self) -> None:
        pass

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        """The arguments are like an EpochRecord's `validation` and `validated_on`."""

    def after_step(self, step: int) -> None:
        """`step` counts the steps done."""

    def on_progress(self, progress: Progress) -> None:
        pass

    def on_pictures(self, step: int, pictures: dict[str, Frame]) -> None:
        pass

    def before_checkpoint(self, step: int) -> None:
        """A resumed run goes on from here, so what was seen up to now should be on disk."""

    def after_epoch(self, record: EpochRecord) -> None:
        pass

    def close(self) -> None:
        pass
