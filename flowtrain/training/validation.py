"""Validation during training, always on whole frames."""

import hashlib
import logging
from dataclasses import dataclass

from torch import nn

from flowtrain.data.checks.identity import fingerprints
from flowtrain.data.datasets import Dataset
from flowtrain.data.layouts.pair_files import StoredPairs
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.data.sample import Frame, spread_over
from flowtrain.errors import DivergedError, FlowtrainError, OutOfMemoryError, PartError
from flowtrain.models.base import as_batch
from flowtrain.models.calling import Predictor
from flowtrain.profiling.records import CHANGED_SET, HELD_OUT, PART_OF_THE_SET, TRAINING_PAIRS, main_score
from flowtrain.training.config import ValidationConfig
from flowtrain.training.distributed.coordinator import Coordinator
from flowtrain.training.distributed.ranks import on_all_ranks
from flowtrain.training.memory import IN_VALIDATION, explaining_memory_errors
from flowtrain.training.scorers import ByFrames, ByGroundTruth, Scored

_PICTURES = 3
# So many are scored by default. The user's data set may be endless, and the score chooses nothing.
_OWN_TRAINING_PAIRS = 64
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Score:
    metrics: dict[str, float]
    validated_on: str
    pictures: dict[str, Frame]  # of the first few pairs
    set_digest: str | None  # identifies the pairs that choose best.pt, once all of them have been scored

    @property
    def competes_for_best(self) -> bool:
        """A few unlabelled pairs are adapted to for their own sake, and have no labels to learn by heart."""
        is_adaptation = self.validated_on == TRAINING_PAIRS and main_score(self.metrics) == "photometric"
        return self.validated_on == HELD_OUT or is_adaptation


class Validator:
    def __init__(
        self, dataset: Dataset, is_held_out: bool, config: ValidationConfig, set_digest: str | None
    ) -> None:
        """A resumed run passes the `set_digest` that its checkpoint holds."""
        self.every = config.every  # epochs
        self._dataset, self._is_held_out, self._set_digest = dataset, is_held_out, set_digest
        count = len(dataset.pairs)
        is_capped = isinstance(dataset.pairs, OwnPairs) and not is_held_out
        self._indices = spread_over(count, config.max_pairs or (_OWN_TRAINING_PAIRS if is_capped else None))
        chosen = len(self._indices)
        # A wrong file is better found now than after the first epoch.
        dataset.pairs[0]
        has_labels = not isinstance(dataset.pairs, OwnPairs) or dataset.pairs.has_labels()
        self._scorer = ByGroundTruth(dataset) if has_labels else ByFrames(dataset)
        log.info("validation: %s%s", dataset.describe(), f"; using {chosen}" if chosen < count else "")
        if not is_held_out and not has_labels:
            log.info("no pairs are held out, so the scores say nothing of other footage")
        elif not is_held_out:
            log.warning(
                "no pairs are held out, so the scores are on training pairs and choose no best.pt; "
                "to score others, set validation.data=NAME validation.root=DIR%s",
                ", or add a `validation:` section to data" if is_capped else "",
            )

    def __call__(self, model: nn.Module, coordinator: Coordinator) -> Score:
        """Each pair is scored by one rank."""
        ranks, predict, own = coordinator.ranks, Predictor(model), dict[int, Scored]()
        for turn in range(0, len(self._indices), ranks.world_size):
            with coordinator.sync_after(), explaining_memory_errors(IN_VALIDATION):
                if (place := turn + ranks.rank) < len(self._indices):
                    own |= self._score(predict, place, coordinator)
        of_all = {place: one for of_rank in ranks.all_gather(own) for place, one in of_rank.items()}
        if not of_all:
            raise on_all_ranks(FlowtrainError("no validation pair could be read"))
        pairs = [of_all[place] for place in sorted(of_all)]
        metrics = self._scorer.average([one.figures for one in pairs])
        pictures = {one.name: one.picture for one in pairs if one.picture is not None}
        return Score(metrics, self._validated_on(len(pairs), metrics), pictures, self._set_digest)

    def try_first_pair(self, model: nn.Module) -> None:
        """A user's network may take the crop's size, and no other."""
        sample = self._dataset.pairs[0]
        try:
            Predictor(model).of_batches(*(as_batch(frame, model) for frame in (sample.first, sample.second)))
        except PartError as error:
            raise PartError(
                f"{error}\nValidation uses whole frames. If the network takes only one size, "
                "resize them in its forward, or set validation.every=0"
            ) from error

    def _validated_on(self, scored: int, metrics: dict[str, float]) -> str:
        """Say what the score is of. It competes for best.pt only if it is of the run's first whole set."""
        if not self._is_held_out:
            return TRAINING_PAIRS
        if scored < len(self._indices):
            return PART_OF_THE_SET
        marks: list[object] = [self._indices]  # generated pairs follow from the config, which cannot change
        of_zero_flow = f"{metrics.get(f'zero_flow_{main_score(metrics)}', 0):.5g}"
        if isinstance(self._dataset.pairs, StoredPairs):
            files = [self._dataset.pairs.files[index] for index in self._indices]
            marks = [*fingerprints(files), of_zero_flow]
        elif isinstance(self._dataset.pairs, OwnPairs):
            marks.append(of_zero_flow)
        digest = hashlib.sha256(repr(marks).encode()).hexdigest()[:16]
        self._set_digest = self._set_digest or digest
        return HELD_OUT if digest == self._set_digest else CHANGED_SET

    def _score(self, predict: Predictor, place: int, coordinator: Coordinator) -> dict[int, Scored]:
        try:
            return {place: self._scorer.score(predict, self._indices[place], draws=place < _PICTURES)}
        except (DivergedError, OutOfMemoryError, PartError):
            raise
        except FlowtrainError as error:
            coordinator.note_unreadable([str(error)])
            return {}
