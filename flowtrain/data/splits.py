"""Which of the user's own pairs are held out, by the names of the folders that they are in."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from flowtrain.data.pair_files import PairFiles, StoredPairs

# Where several apply, as in train/val, the earliest counts.
_NAMES = {
    "test": "test(?:s|ing)?",
    "val": "val|valid|validate|validation|eval|evaluation|dev|hold[-_ ]?out|held[-_ ]?out",
    "train": "train|training",
}
_WHOLE = {
    split: re.compile(rf"(?:{names})(?:[-_ ]?(?:sets?|data|split|20\d\d))?")
    for split, names in _NAMES.items()
}
_AS_A_WORD = {split: re.compile(rf"(?<![a-z])(?:{names})(?![a-z])") for split, names in _NAMES.items()}
UNASSIGNED = "unassigned"


def split_named(folder: str) -> str | None:
    return next((split for split, whole in _WHOLE.items() if whole.fullmatch(folder.casefold())), None)


def by_split(pairs: StoredPairs) -> dict[str, StoredPairs]:
    """Only the splits that have a whole pair. With no split's name anywhere, all are for training."""
    everything = pairs.files + pairs.incomplete
    labels = dict(zip(everything, _splits([pair.name.split("/") for pair in everything]), strict=True))
    found = {split: StoredPairs([], []) for split in dict.fromkeys(labels[pair] for pair in pairs.files)}
    for pair in pairs.files:
        found[labels[pair]].files.append(pair)
    for pair in pairs.incomplete:
        if labels[pair] in found:
            found[labels[pair]].incomplete.append(pair)
    return found


def without_split_folder(pairs: StoredPairs) -> StoredPairs:
    """So that a split's pairs have the same names as when its folder is the root."""
    tops = {pair.name.partition("/")[:2] for pair in pairs.files + pairs.incomplete}
    if len(tops) != 1 or not (top := tops.pop())[1] or not split_named(top[0]):
        return pairs

    def shortened(files: Sequence[PairFiles]) -> list[PairFiles]:
        return [replace(pair, name=pair.name.partition("/")[2]) for pair in files]

    return StoredPairs(shortened(pairs.files), shortened(pairs.incomplete))


def _splits(paths: list[list[str]]) -> list[str]:
    parts = {part for path in paths for part in path}
    labels = {part: split_named(part) for path in paths for part in path[:-1]}
    # Names such as test_2 or city_val could be anything, unless something is also called train.
    if any(_AS_A_WORD["train"].search(part.casefold()) for part in parts):
        for part in parts:
            labels[part] = next(
                (s for s, word in _AS_A_WORD.items() if word.search(part.casefold())), labels.get(part)
            )
    beside = defaultdict(set)
    for path in paths:
        for depth, folder in enumerate(path[:-1]):
            beside[tuple(path[:depth])].add(split_named(folder))
    divided = {place for place, found in beside.items() if "train" in found and found & {"val", "test"}}

    def split_of(path: list[str]) -> str:
        is_beside_splits = any(tuple(path[:depth]) in divided for depth in range(len(path)))
        named = (split for split in _NAMES if any(labels.get(part) == split for part in path))
        return next(named, UNASSIGNED if is_beside_splits else "train")

    return list(map(split_of, paths))
