"""Which pairs a run trains on and which it validates on. No pair is among both, unless the score says so."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from flowtrain.data.checks.identity import KnownContents, KnownPairs
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import Dataset, EmptySplitError, open_dataset, open_datasets
from flowtrain.data.footage.dataset import Footage
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.data.sample import Sample, spread_over
from flowtrain.errors import FlowtrainError, PartError
from flowtrain.targets import Part
from flowtrain.training.config import ValidationConfig

_PROBES = 16
_MOST_READ_AHEAD = 2000  # Of a larger validation set, only the pairs that are scored are held out.
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    training: list[Dataset]  # several, for a mixture
    validation: Dataset
    is_held_out: bool  # no validation pair is trained on
    to_leave_out: KnownContents | None = None  # the validation pairs, where only reading can tell them


def open_run_data(data: DataConfig | Part, config: ValidationConfig, needs_flow: bool = True) -> RunData:
    """Without `needs_flow`, the items of the user's data set may have no labels."""
    training = open_datasets(data, "train", needs_flow=needs_flow)
    try:
        validation = _open_validation(data, config, training[0], needs_flow)
    except FlowtrainError:
        if config.every:
            raise
        validation = None
    if validation is None:
        return RunData(training, training[0], is_held_out=False)
    if not isinstance(data, DataConfig):
        return _held_out_by_contents(training[0], validation, config.max_pairs)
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


def _open_validation(
    data: DataConfig | Part, config: ValidationConfig, training: Dataset, needs_flow: bool
) -> Dataset | None:
    """`training` is the data set that is trained on, or the first one of a mixture."""
    if not isinstance(data, DataConfig):
        if config.data is None:
            return open_datasets(data, "val", needs_flow=needs_flow)[0] if training.split == "train" else None
        data = DataConfig()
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


def _held_out_by_contents(training: Dataset, validation: Dataset, max_pairs: int | None) -> RunData:
    """Reading all the training pairs now would take too long, so the loader checks each as it reads it."""
    own, count = training.pairs, len(validation.pairs)
    assert isinstance(own, OwnPairs)
    if isinstance(validation.pairs, OwnPairs) and validation.pairs.part == own.part:
        return RunData([training], validation, is_held_out=False)
    if isinstance(footage := own.instance.items, Footage):  # It knows its frames, and learns no label.
        other = validation.pairs.instance.items if isinstance(validation.pairs, OwnPairs) else None
        is_trained_on = isinstance(other, Footage) and footage.shares_pairs_with(other)
        return RunData([training], validation, is_held_out=not is_trained_on)
    indices = spread_over(count, max_pairs if count > _MOST_READ_AHEAD else None)
    known = KnownContents(_read(validation, indices))
    if all(own[index] in known for index in spread_over(len(own), _PROBES)):
        return RunData([training], validation, is_held_out=False)
    if own.is_random():
        log.warning(
            "the items of %s are random, so flowtrain cannot recognise a validation pair among them; "
            "make sure that the two sets share none",
            training.name,
        )
    rest = replace(training, left_out=("any that equals a validation pair is left out",))
    return RunData([rest], validation, is_held_out=True, to_leave_out=known)


def _read(dataset: Dataset, indices: Iterable[int]) -> Iterator[Sample]:
    for index in indices:
        try:
            yield dataset.pairs[index]
        except PartError:
            raise
        except FlowtrainError:
            continue  # An unreadable file is reported when the run needs it.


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
