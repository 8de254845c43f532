"""Validation during training, always on whole frames."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from flowtrain.data.datasets import Dataset, EmptySplitError, open_dataset
from flowtrain.data.sample import Flow, Frame, Sample
from flowtrain.evaluation.pictures import comparison_panels
from flowtrain.evaluation.runner import score
from flowtrain.models.base import FlowNetwork
from flowtrain.training.config import RunConfig

_PICTURES = 3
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

    def __call__(self, model: FlowNetwork) -> tuple[dict[str, float], dict[str, Frame]]:
        """The metrics, and pictures of the first few pairs."""
        pictures: dict[str, Frame] = {}

        def draw(sample: Sample, estimate: Flow) -> None:
            if len(pictures) < _PICTURES:
                pictures[sample.name] = np.hstack(comparison_panels(sample, estimate))

        scores = score(model.predict, self._dataset, self._indices, draw)
        figures = {**scores.metrics, "zero_flow_epe": scores.zero_flow["epe"]}
        return {name: value for name, value in figures.items() if value is not None}, pictures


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
