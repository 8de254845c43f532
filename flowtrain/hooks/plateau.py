"""Warn of the two ways in which PWC-Net fails to learn."""

import logging

from flowtrain.hooks.base import Hook, Progress
from flowtrain.profiling.records import EpochRecord
from flowtrain.training.config import RunConfig

# An EPE above this share of zero flow's is no better than predicting nothing.
_STUCK = 0.9
_LEARNED = 0.6
log = logging.getLogger(__name__)


class PlateauHook(Hook):
    """Checks at train.plateau_steps, or at the end of a shorter run, then each time the count doubles."""

    def __init__(self, config: RunConfig, steps_done: int = 0) -> None:
        self._config = config
        self._next_check = min(
            config.train.plateau_steps, max(config.train.steps, 2 * config.train.log_every)
        )
        while steps_done and self._next_check < steps_done + config.train.log_every:
            self._next_check *= 2
        self._epe = self._zero_flow_epe = 0.0
        self._stuck = self._warned_of_validation = False

    def on_progress(self, progress: Progress) -> None:
        # Only the later half of the run so far counts, since the first steps are always bad.
        if progress.step > self._next_check / 2:
            self._epe += progress.epe
            self._zero_flow_epe += progress.zero_flow_epe
        if progress.step < self._next_check or not self._zero_flow_epe:
            return
        share = self._epe / self._zero_flow_epe
        if share > _STUCK:
            log.warning(
                "after %d steps the training EPE is %.0f%% of what zero flow scores: the network is not "
                "learning motion yet. Try:%s",
                progress.step,
                100 * share,
                "".join(f"\n  - {remedy}" for remedy in self._remedies()),
            )
        elif self._stuck:
            log.info("training has left the zero-flow plateau")
        self._stuck = share > _STUCK
        self._next_check, self._epe, self._zero_flow_epe = 2 * progress.step, 0.0, 0.0

    def after_epoch(self, record: EpochRecord) -> None:
        train, validation = record.train, record.validation
        if self._warned_of_validation or not validation or record.step < self._config.train.plateau_steps:
            return
        learned = train["epe"] < _LEARNED * train["zero_flow_epe"]
        if learned and validation["epe"] > _STUCK * validation["zero_flow_epe"]:
            self._warned_of_validation = True
            log.warning(
                "the network learns its training crops, but on whole frames it is no better "
                "than zero flow. Try a larger augment.crop, stronger augmentation or more pairs."
            )

    def _remedies(self) -> list[str]:
        config = self._config
        remedies = []
        if not config.model.normalize_features:
            remedies.append("model.normalize_features=true: without it the cost volume starts almost flat")
        remedies.append(
            f"another optimizer.lr (now {config.optimizer.lr:g}); 1e-4 to 4e-4 suits model=pwcnet"
        )
        if (
            config.optimizer.name == "adam"
            and config.optimizer.weight_decay
            and config.loss.reduction == "mean"
        ):
            remedies.append("loss.reduction=sum or optimizer=adamw: Adam's weight decay swamps a mean loss")
        remedies.append("milder augmentation (augment=none), and a look at the flow pictures in TensorBoard")
        return remedies
