"""Open the data set that a config names."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path

from flowtrain.data import layouts
from flowtrain.data.chairs_split import OFFICIAL_PAIRS, in_split
from flowtrain.data.pair_files import PairFiles, StoredPairs
from flowtrain.data.synthetic import GeneratedPairs
from flowtrain.errors import FlowtrainError, require, require_choice, require_size
from flowtrain.paths import user_path

LAYOUTS: dict[str, layouts.Layout] = {
    "chairs": layouts.Chairs(),
    "sintel_clean": layouts.Sintel("clean"),
    "sintel_final": layouts.Sintel("final"),
    "kitti2012": layouts.Kitti2012(),
    "kitti2015": layouts.Kitti2015(),
    "middlebury": layouts.Middlebury(),
}
DATA_NAMES = ("synthetic", *LAYOUTS)
_SPLITS = {"synthetic": ("train", "val"), "chairs": ("train", "val", "all")}  # the others have only "all"


@dataclass
class GeneratorConfig:
    size: list[int] | None = None  # height, width; training fills in its crop
    max_motion: float = 32.0  # the largest shift of a layer, in pixels
    pairs: int = 1_000_000
    # Larger than the training frames, so that a model that learned the crop is found out.
    val_size: list[int] = field(default_factory=lambda: [256, 320])
    val_pairs: int = 16

    def __post_init__(self) -> None:
        if self.size is not None:
            require_size("data.generator.size", self.size)
        require_size("data.generator.val_size", self.val_size)
        for key in ("max_motion", "pairs", "val_pairs"):
            require(getattr(self, key) > 0, f"data.generator.{key}", "above 0", getattr(self, key))


@dataclass
class DataConfig:
    name: str = "synthetic"
    root: str | None = None
    split: str = "auto"  # auto is train for training and val for scoring
    split_file: str | None = None  # FlyingChairs only
    generator: GeneratorConfig = field(default_factory=GeneratorConfig)

    def __post_init__(self) -> None:
        require_choice("data.name", self.name, DATA_NAMES)
        splits = _SPLITS.get(self.name, ("all",))
        require_choice(f"data.split for {self.name}", self.split, ("auto", *splits))
        if self.name == "synthetic" and self.root is not None:
            raise FlowtrainError(
                f"data.root={self.root} is given, but data=synthetic reads no files; "
                f"add data= with one of {', '.join(LAYOUTS)}"
            )

    def chosen_split(self, purpose: str) -> str:
        """`purpose` is "train" or "val"."""
        if self.split != "auto":
            return self.split
        return purpose if self.name in _SPLITS else "all"


@dataclass(frozen=True)
class Dataset:
    name: str
    split: str
    pairs: StoredPairs | GeneratedPairs
    official_pairs: int | None  # in a whole download

    def describe(self) -> str:
        count, whole = len(self.pairs), self.official_pairs
        amount = f"{count} of {whole} pairs" if whole and count < whole else f"{count} pairs"
        text = f"{self.name} ({self.split}), {amount}"
        if isinstance(self.pairs, StoredPairs) and (gaps := self.pairs.incomplete):
            text += f"; {len(gaps)} left out for missing files, such as {gaps[0].missing()[0]}"
        return text


class EmptySplitError(FlowtrainError):
    """The data set is there, but none of its pairs is in the split."""


def open_dataset(config: DataConfig, purpose: str, root_key: str = "data.root") -> Dataset:
    """Lists the files and reads none. `root_key` is the config key that errors name."""
    split = config.chosen_split(purpose)
    if config.name == "synthetic":
        return Dataset(config.name, split, _generate(config.generator, held_out=split == "val"), None)
    if config.root is None:
        raise FlowtrainError(
            f"{config.name} needs {root_key}=DIR, the folder that holds:\n{_tree(config.name)}"
        )
    root = user_path(config.root)
    pairs = _find_pairs(config.name, root, root_key)
    official_pairs = LAYOUTS[config.name].official_pairs
    if split != "all":
        official_pairs = OFFICIAL_PAIRS[split]
        split_file = None if config.split_file is None else user_path(config.split_file)
        pairs = in_split(pairs, split, root, split_file)
        if not pairs.files:
            raise EmptySplitError(f"{root}: no whole pair is in the {split} split; try data.split=all")
    return Dataset(config.name, split, pairs, official_pairs)


def _generate(config: GeneratorConfig, held_out: bool) -> GeneratedPairs:
    height, width = config.val_size if held_out or config.size is None else config.size
    count = config.val_pairs if held_out else config.pairs
    return GeneratedPairs((height, width), config.max_motion, count, held_out)


def _find_pairs(name: str, root: Path, root_key: str) -> StoredPairs:
    whole: list[PairFiles] = []
    incomplete: list[PairFiles] = []
    try:
        for pair in LAYOUTS[name].pairs(root):
            (incomplete if pair.missing() else whole).append(pair)
    except OSError as error:
        raise FlowtrainError(f"{error.filename}: cannot be read: {error.strerror}") from error
    if whole:
        return StoredPairs(whole, incomplete)
    if not root.is_dir():
        fault = "is a file, not a folder" if root.exists() else "no such folder"
    elif incomplete:
        fault = f"no pair is whole; {incomplete[0].missing()[0]} is missing"
    elif nearby := _nearby_root(name, root):
        fault = f"no {name} pairs here; did you mean {root_key}={nearby}"
    else:
        fault = f"no {name} pairs here"
    raise FlowtrainError(f"{root_key}={root}: {fault}\nExpected a folder that holds:\n{_tree(name)}")


def _nearby_root(name: str, root: Path) -> Path | None:
    """The usual slip is a root one folder too high or too low."""
    try:
        candidates = [root.resolve().parent, *sorted(root.iterdir())]
        return next((folder for folder in candidates if any(LAYOUTS[name].pairs(folder))), None)
    except OSError:
        return None


def _tree(name: str) -> str:
    return "\n".join(f"  {line}" for line in (inspect.getdoc(LAYOUTS[name]) or "").splitlines())
