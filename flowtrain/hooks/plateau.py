"""Warn of the two ways in which PWC-Net fails to learn, and of unlabelled training that gains nothing."""

import logging

from flowtrain.hooks.base import Hook, Progress
from flowtrain.profiling.records import SCORES, EpochRecord, main_score

# An EPE above this fraction of zero flow's is no better than predicting nothing.
_STUCK = 0.9
_LEARNED = 0.6
log = logging.getLogger(__name__)


class PlateauHook(Hook):
    """Checks at train.plateau_steps, or at the end of a shorter run, then each time the count doubles."""

    def __init__(self, plateau_steps: int, steps: range, log_every: int, remedies: list[str]) -> None:
        """`steps` are those that the run has still to do."""
        self._plateau_steps, self._remedies = plateau_steps, remedies
        self._next_check = min(plateau_steps, max(steps.stop, 2 * log_every))
        while steps.start and self._next_check < steps.start + log_every:
            self._next_check *= 2
        self._epe = self._zero_flow_epe = 0.0
        self._stuck = self._warned_of_validation = False
        self._start: dict[str, float] = {}
        self._has_gained = False

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        self._start = scores

    def on_progress(self, progress: Progress) -> None:
        # Only the later half of the run so far counts, since the first steps are always bad.
        if progress.step > self._next_check / 2:
            self._epe += progress.epe
            self._zero_flow_epe += progress.zero_flow_epe
        if progress.step < self._next_check or not self._zero_flow_epe:
            return
        fraction = self._epe / self._zero_flow_epe
        if fraction > _STUCK:
            log.warning(
                "after %d steps the training EPE is %.0f%% of what zero flow scores: the network is not "
                "learning motion yet. Try:%s",
                progress.step,
                100 * fraction,
                "".join(f"\n  - {remedy}" for remedy in self._remedies),
            )
        elif self._stuck:
            log.info("training has left the zero-flow plateau")
        self._stuck = fraction > _STUCK
        self._next_check, self._epe, self._zero_flow_epe = 2 * progress.step, 0.0, 0.0

    def after_epoch(self, record: EpochRecord) -> None:
        train, validation = record.train, record.validation
        if self._warned_of_validation or not validation:
            return
        is_due, name = record.step >= self._plateau_steps, main_score(validation)
        if name != "epe" or not train["zero_flow_epe"]:
            self._check_gain(record.step, name, validation, is_due)
            return
        learned = train["epe"] < _LEARNED * train["zero_flow_epe"]
        if is_due and learned and validation["epe"] > _STUCK * validation["zero_flow_epe"]:
            self._warned_of_validation = True
            log.warning(
                "the network learns its training crops, but on whole frames it is no better "
                "than zero flow. Try a larger augment.crop, stronger augmentation or more pairs."
            )

    def _check_gain(self, step: int, name: str, validation: dict[str, float], is_due: bool) -> None:
        """With no labels to train on, only validation tells. A resumed run no longer knows its start."""
        self._has_gained |= validation[name] < self._start.get(name, validation[f"zero_flow_{name}"])
        if is_due and not self._has_gained:
            self._warned_of_validation = True
            log.warning(
                "after %d steps the %s is no lower than %s. %s",
                *(step, SCORES[name], "at the start" if self._start else "that of zero flow"),
                "The first weights may suit this footage already; or try a lower optimizer.lr"
                if self._start
                else "Start from trained weights, or look at the flow pictures in TensorBoard",
            )
