"""Open the data set that a config names."""

import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from flowtrain.data.config import DATA_NAMES, LAYOUTS, DataConfig, GeneratorConfig
from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.data.generator.varied import VariedPairs
from flowtrain.data.layouts.base import Selection
from flowtrain.data.layouts.chairs_split import in_split
from flowtrain.data.layouts.own import OwnFolder
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.data.layouts.roots import Lack, Search
from flowtrain.data.layouts.splits import UNASSIGNED, by_split, without_split_folder
from flowtrain.errors import FlowtrainError, require_choice
from flowtrain.paths import user_path


@dataclass(frozen=True)
class Dataset:
    name: str
    split: str
    pairs: StoredPairs | GeneratedPairs
    official_pairs: int | None  # in a whole download
    root: Path | None = None
    lacks: Lack = PairFiles.missing
    left_out: tuple[str, ...] = ()  # a phrase for each kind of whole pair that is not among `pairs`

    @property
    def is_partial(self) -> bool:
        has_gaps = isinstance(self.pairs, StoredPairs) and bool(self.pairs.incomplete)
        return has_gaps or len(self.pairs) < (self.official_pairs or 0)

    def describe(self) -> str:
        count, whole = len(self.pairs), self.official_pairs
        amount = f"{count} of {whole} pairs" if whole and count < whole else f"{count} pairs"
        text = f"{self.name} ({self.split}), {amount}"
        if isinstance(self.pairs, StoredPairs) and (gaps := self.pairs.incomplete):
            text += f"; {len(gaps)} left out for missing files, such as {self.lacks(gaps[0])[0]}"
        return "; ".join([text, *self.left_out])


class EmptySplitError(FlowtrainError):
    """The data set is there, but none of its pairs is in the split."""


def open_dataset(
    config: DataConfig, purpose: str, root_key: str = "data.root", lacks: Lack = PairFiles.missing
) -> Dataset:
    """Lists the files and reads none. `root_key` is the config key that errors name."""
    require_choice("data.name", config.name, DATA_NAMES)
    split = config.chosen_split(purpose)
    if config.name == "synthetic":
        return Dataset(config.name, split, _generate(config.generator, held_out=split == "val"), None)
    layout = LAYOUTS[config.name]
    whole = config.selection()
    tree = textwrap.indent(layout.tree(), "  ")
    given, root_key = _given_root(config, root_key, tree)

    def search(selection: Selection) -> Search:
        return Search(
            config.name,
            root_key,
            lambda root: layout.pairs(root, selection),
            lacks,
            layout.is_in_a_root,
            tree,
            layout.why_no_pair,
        )

    if isinstance(layout, OwnFolder):
        return _own_split(config, purpose, *search(whole).find(given), lacks)
    selection = replace(whole, split=split)
    try:
        root, pairs = search(selection).find(given)
    except FlowtrainError:
        if split == "all":
            raise
        root, pairs = search(whole).find(given)[0], StoredPairs([], [])
    if config.name == "chairs" and split != "all":
        pairs = in_split(pairs, split, root, user_path(config.split_file) if config.split_file else None)
    if not pairs.files:
        raise EmptySplitError(f"{root}: no whole pair is in the {split} split; try data.split=all")
    return Dataset(config.name, split, pairs, layout.whole_count(root, selection), root, lacks)


def _own_split(config: DataConfig, purpose: str, root: Path, pairs: StoredPairs, lacks: Lack) -> Dataset:
    splits, split = by_split(pairs), config.split
    if split == "auto":
        wanted = ("train",) if purpose == "train" else ("val", "test")
        split = (
            "all" if splits.keys() == {"train"} else next((one for one in wanted if one in splits), "train")
        )
    if split == "all":
        return Dataset(config.name, split, pairs, None, root, lacks)
    if split not in splits:
        example = pairs.files[0].name
        raise EmptySplitError(
            f"{root}: no whole pair is in the {split} split, by names such as {example}; try data.split=all"
        )
    reasons = {"val": "held out", "test": "held out", UNASSIGNED: "in no split's folder"}
    left_out = tuple(
        f"{len(others)} {reasons[name]}, such as {others.files[0].name}"
        for name, others in splits.items()
        if name != split == "train"
    )
    return Dataset(config.name, split, without_split_folder(splits[split]), None, root, lacks, left_out)


def open_test_set(config: DataConfig, root_key: str = "data.root") -> Dataset:
    """The pairs that a benchmark's server scores."""
    with_server = [name for name, layout in LAYOUTS.items() if layout.official_test_pairs]
    require_choice("data", config.name, with_server)
    layout, lacks = LAYOUTS[config.name], PairFiles.missing_frames
    tree = f"  {layout.test_tree}"
    given, root_key = _given_root(config, root_key, tree)
    search = Search(f"{config.name} test", root_key, layout.test_pairs, lacks, layout.is_in_a_root, tree)
    root, pairs = search.find(given)
    return Dataset(config.name, "test", pairs, layout.official_test_pairs, root, lacks)


def _given_root(config: DataConfig, root_key: str, tree: str) -> tuple[Path, str]:
    if config.root is not None:
        return user_path(config.root), root_key
    if (root := config.roots.of(config.name)) is not None:
        return user_path(root), f"data.roots.{config.roots.key(config.name)}"
    raise FlowtrainError(f"{config.name} needs {root_key}=DIR, the folder that holds:\n{tree}")


def _generate(config: GeneratorConfig, held_out: bool) -> GeneratedPairs:
    height, width = config.val_size if held_out or config.size is None else config.size
    count = config.val_pairs if held_out else config.pairs
    if config.scenes == "plain":
        return GeneratedPairs((height, width), config.max_motion, count, held_out)
    return VariedPairs(
        (height, width), config.max_motion, count, held_out, 0 if held_out else config.flat_share
    )
