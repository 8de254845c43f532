"""Validation during training, always on whole frames."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from flowtrain.data.datasets import Dataset, EmptySplitError, open_dataset
from flowtrain.data.sample import Frame
from flowtrain.errors import DivergedError, FlowtrainError
from flowtrain.evaluation.pictures import comparison_panels
from flowtrain.evaluation.runner import PairTallies, load_case, sum_up, tally_case
from flowtrain.models.base import FlowNetwork
from flowtrain.training.config import RunConfig
from flowtrain.training.memory import IN_VALIDATION, explaining_memory_errors
from flowtrain.training.ranks import shared
from flowtrain.training.watch import Watch

_PICTURES = 3
_Scored = tuple[PairTallies, Frame | None]
log = logging.getLogger(__name__)


class Validation:
    def __init__(self, config: RunConfig, training: Dataset) -> None:
        """Of a mixture, `training` is the first data set."""
        self._dataset = _open(config, training)
        count = len(self._dataset.pairs)
        chosen = min(count, config.validation.max_pairs or count)
        self._indices = [n * count // chosen for n in range(chosen)]
        # A wrong file is better found now than after the first epoch.
        self._dataset.pairs[0]
        log.info("validation: %s%s", self._dataset.describe(), f"; using {chosen}" if chosen < count else "")

    def __call__(
        self, model: FlowNetwork, watch: Watch | None = None
    ) -> tuple[dict[str, float], dict[str, Frame]]:
        """The metrics, and pictures of the first few pairs. Each pair is scored by one rank."""
        watch = watch or Watch()
        ranks, own = watch.ranks, dict[int, _Scored]()
        for turn in range(0, len(self._indices), ranks.count):
            with watch.sharing(), explaining_memory_errors(IN_VALIDATION):
                if (place := turn + ranks.rank) < len(self._indices):
                    own |= self._score(model, place, watch)
        of_all = {place: one for of_rank in ranks.gather(own) for place, one in of_rank.items()}
        if not of_all:
            raise shared(FlowtrainError("no validation pair could be read"))
        pairs = [of_all[place] for place in sorted(of_all)]
        scores = sum_up([tallies for tallies, _ in pairs], self._dataset.name)
        figures = {**scores.metrics, "zero_flow_epe": scores.zero_flow["epe"]}
        pictures = {tallies.name: picture for tallies, picture in pairs if picture is not None}
        return {name: value for name, value in figures.items() if value is not None}, pictures

    def _score(self, model: FlowNetwork, place: int, watch: Watch) -> dict[int, _Scored]:
        try:
            case = load_case(model.predict, self._dataset, self._indices[place], wants_frames=True)
        except DivergedError:
            raise
        except FlowtrainError as error:
            watch.note_unreadable([str(error)])
            return {}
        picture = np.hstack(comparison_panels(case.sample(), case.estimate)) if place < _PICTURES else None
        return {place: (tally_case(case, self._dataset.name), picture)}


def _open(config: RunConfig, training: Dataset) -> Dataset:
    if config.validation.data is not None:
        # Only a mixture's root is a folder of several data sets.
        shared = config.data.root if config.data.name in ("mixture", config.validation.data) else None
        other = replace(config.data, root=shared, split="auto").member(config.validation.data).config
        return open_dataset(
            replace(other, root=config.validation.root or other.root), "val", "validation.root"
        )
    if training.split == "train":
        with suppress(EmptySplitError):
            return open_dataset(replace(config.data.members()[0].config, split="val"), "val")
    log.warning(
        "no pairs are held out, so validation scores the training pairs; "
        "to score others, set validation.data=NAME validation.root=DIR"
    )
    return training
