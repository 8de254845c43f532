"""Which pairs a run trains on and which it validates on. No pair is among both, unless the score says so."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from flowtrain.data.checks.identity import KnownPairs
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import Dataset, EmptySplitError, open_dataset
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.errors import FlowtrainError
from flowtrain.training.config import ValidationConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    training: list[Dataset]  # several, for a mixture
    validation: Dataset
    is_held_out: bool  # no validation pair is trained on


def open_run_data(data: DataConfig, config: ValidationConfig) -> RunData:
    training = [open_dataset(one.config, "train", one.root_key) for one in data.members()]
    try:
        validation = _open_validation(data, config, training[0])
    except FlowtrainError:
        if config.every:
            raise
        validation = None
    if validation is None:
        return RunData(training, training[0], is_held_out=False)
    if not isinstance(validation.pairs, StoredPairs):
        is_trained_on = any((one.name, one.split) == (validation.name, validation.split) for one in training)
        return RunData(training, validation, not is_trained_on)
    if config.data is None and all(one.name != "folder" for one in training):
        return RunData(training, validation, is_held_out=True)  # an official split
    # A split's own folders say what is held out. A set that is named apart may be a copy of a part of them.
    held_out = KnownPairs(validation.pairs.files, knows_copies=config.data is not None)
    rest = [_without(held_out, dataset) for dataset in training]
    if config.data is None:
        _warn_of_copies(validation.pairs, rest)
    if all(len(dataset.pairs) for dataset in rest):
        return RunData(rest, validation, is_held_out=True)
    return RunData(training, validation, is_held_out=False)  # as when Sintel is named for both


def _open_validation(data: DataConfig, config: ValidationConfig, training: Dataset) -> Dataset | None:
    """`training` is the data set that is trained on, or the first one of a mixture."""
    if (name := config.data) is not None:
        # Only a mixture's root is a folder of several data sets.
        shared = data.root if data.name in ("mixture", name) else None
        other = replace(data, root=shared, split="auto").member(name).config
        return open_dataset(replace(other, root=config.root or other.root), "val", "validation.root")
    if training.split == "train":
        with suppress(EmptySplitError):
            found = open_dataset(replace(data.members()[0].config, split="auto"), "val")
            return found if found.split in ("val", "test") else None
    return None


def _warn_of_copies(validation: StoredPairs, training: list[Dataset]) -> None:
    known = KnownPairs(validation.files, knows_copies=True)
    pairs = (pair for one in training if isinstance(one.pairs, StoredPairs) for pair in one.pairs.files)
    if copy := next((pair for pair in pairs if pair in known), None):
        log.warning(
            "%s and the frame after it are also a held-out pair's, which flatters that score", copy.first
        )


def _without(held_out: KnownPairs, dataset: Dataset) -> Dataset:
    if not isinstance(dataset.pairs, StoredPairs):
        return dataset
    kept, left = list[PairFiles](), list[PairFiles]()
    for pair in dataset.pairs.files:
        (left if pair in held_out else kept).append(pair)
    if not left:
        return dataset
    why = f"{len(left)} left out because they are validation pairs, such as {left[0].name}"
    return replace(dataset, pairs=replace(dataset.pairs, files=kept), left_out=(*dataset.left_out, why))
