"""Open the data set that a config names. For a built-in one, that lists its files and reads none."""

from dataclasses import dataclass
from pathlib import Path

from flowtrain import units
from flowtrain.data.config import DATA_NAMES, LAYOUTS, DataConfig, GeneratorConfig
from flowtrain.data.generator.far import FarPairs
from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.generator.varied import VariedPairs
from flowtrain.data.layouts.chairs_split import in_split
from flowtrain.data.layouts.pair_files import FindMissing, PairFiles, StoredPairs
from flowtrain.data.layouts.user_splits import UNASSIGNED, by_split, without_split_folder
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.data.own.section import training_part, validation_part
from flowtrain.data.roots import RootSearch
from flowtrain.errors import FlowtrainError, require, require_choice
from flowtrain.paths import user_path
from flowtrain.targets import TARGET, Part


@dataclass(frozen=True)
class Dataset:
    """One split of a data set. `pairs[index]` reads or generates a Sample."""

    name: str
    split: str
    pairs: StoredPairs | GeneratedPairs | OwnPairs
    official_pairs: int | None  # in a whole download
    root: Path | None = None
    find_missing: FindMissing = PairFiles.missing
    left_out: tuple[str, ...] = ()  # a phrase for each kind of whole pair that is not among `pairs`

    @property
    def stored(self) -> StoredPairs:
        """The pairs of a data set that is known to be on disk."""
        assert isinstance(self.pairs, StoredPairs)
        return self.pairs

    @property
    def is_partial(self) -> bool:
        has_gaps = isinstance(self.pairs, StoredPairs) and bool(self.pairs.incomplete)
        return has_gaps or len(self.pairs) < (self.official_pairs or 0)

    def describe(self) -> str:
        count, whole = len(self.pairs), self.official_pairs
        amount = f"{count} of {whole} pairs" if whole and count < whole else units.pairs(count)
        text = f"{self.name} ({self.split}), {amount}"
        if isinstance(self.pairs, StoredPairs) and (gaps := self.pairs.incomplete):
            text += f"; {len(gaps)} left out for missing files, such as {self.find_missing(gaps[0])[0]}"
        return "; ".join([text, *self.left_out])


class EmptySplitError(FlowtrainError):
    """The data set is there, but none of its pairs is in the split."""


def open_datasets(
    data: DataConfig | Part, purpose: str, missing: FindMissing = PairFiles.missing, needs_flow: bool = True
) -> list[Dataset]:
    """Open what a `data` section names: one data set, each of a mixture's, or the user's own class."""
    if isinstance(data, DataConfig):
        return [open_dataset(one.config, purpose, one.root_key, missing) for one in data.members()]
    validation = validation_part(data)
    if validation and purpose == "val":
        pairs = OwnPairs.open("data.validation", validation, needs_flow)
        return [Dataset(str(validation[TARGET]), "val", pairs, None)]
    pairs = OwnPairs.open("data", training_part(data), needs_flow)
    return [Dataset(str(data[TARGET]), "train" if validation else "all", pairs, None)]


def checks_flow(data: DataConfig | Part) -> bool:
    """Whether a few pairs' ground truth is to be tested against their frames."""
    checks = data.check_flow if isinstance(data, DataConfig) else data.get("check_flow", True)
    require(isinstance(checks, bool), "data.check_flow", "true or false", checks)
    return bool(checks)


def open_dataset(
    config: DataConfig, purpose: str, root_key: str = "data.root", missing: FindMissing = PairFiles.missing
) -> Dataset:
    """`purpose`, "train" or "val", decides what `data.split=auto` means. Errors name `root_key`."""
    require_choice("data.name", config.name, DATA_NAMES)
    split = config.chosen_split(purpose)
    if config.name == "synthetic":
        return Dataset(config.name, split, _generated(config.generator, held_out=split == "val"), None)
    if config.name == "folder":
        return _open_user_folder(config, purpose, root_key, missing)
    try:
        root, pairs = RootSearch(config, split, root_key, missing).find()
    except FlowtrainError:
        if split == "all":
            raise
        # If the other splits are there, the root is right and only this split is empty.
        root, _ = RootSearch(config, "all", root_key, missing).find()
        pairs = StoredPairs([], [])
    if config.name == "chairs" and split != "all":
        pairs = in_split(pairs, split, root, user_path(config.split_file) if config.split_file else None)
    if not pairs.files:
        raise EmptySplitError(f"{root}: no whole pair is in the {split} split; try data.split=all")
    official_pairs = LAYOUTS[config.name].whole_count(root, config.selection(split))
    return Dataset(config.name, split, pairs, official_pairs, root, missing)


def open_test_set(config: DataConfig, root_key: str) -> Dataset:
    """Open the pairs that a benchmark's server scores, which have no ground truth."""
    with_server = [name for name, layout in LAYOUTS.items() if layout.official_test_pairs]
    require_choice("data", config.name, with_server)
    root, pairs = RootSearch(config, "server", root_key, PairFiles.missing_frames).find()
    official_pairs = LAYOUTS[config.name].official_test_pairs
    return Dataset(config.name, "test", pairs, official_pairs, root, PairFiles.missing_frames)


def _open_user_folder(config: DataConfig, purpose: str, root_key: str, missing: FindMissing) -> Dataset:
    root, pairs = RootSearch(config, "all", root_key, missing).find()
    splits, split = by_split(pairs), config.split
    if split == "auto":
        held_out = [name for name in ("val", "test") if name in splits]
        split = held_out[0] if held_out and purpose == "val" else "train"
        if splits.keys() == {"train"}:
            split = "all"
    if split == "all":
        return Dataset(config.name, split, pairs, None, root, missing)
    if split not in splits:
        example = pairs.files[0].name
        raise EmptySplitError(
            f"{root}: no whole pair is in the {split} split, by names such as {example}; try data.split=all"
        )
    reasons = {"val": "held out", "test": "held out", UNASSIGNED: "in no split's folder"}
    left_out = tuple(
        f"{len(others)} {reasons[name]}, such as {others.files[0].name}"
        for name, others in splits.items()
        if split == "train" and name != "train"
    )
    return Dataset(config.name, split, without_split_folder(splits[split]), None, root, missing, left_out)


def _generated(config: GeneratorConfig, held_out: bool) -> GeneratedPairs:
    height, width = config.val_size if held_out or config.size is None else config.size
    count = config.val_pairs if held_out else config.pairs
    if config.scenes == "plain":
        return GeneratedPairs((height, width), config.max_motion, count, held_out)
    if config.scenes == "far":
        return FarPairs((height, width), config.max_motion, count, held_out)
    flat_share = 0 if held_out else config.flat_share
    return VariedPairs((height, width), config.max_motion, count, held_out, flat_share)
