"""Which of the user's own pairs are held out, by the names of the folders that they are in."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs

# Where several apply, as in train/val, the earliest counts.
_NAMES = {
    "test": "test(?:s|ing)?",
    "val": "validation|validate|valid|val|evaluation|eval|dev|hold[-_ ]?out|held[-_ ]?out",
    "train": "train[-_ ]?val|training|train",
}
_WHOLE = {
    split: re.compile(rf"(?:{names})(?:[-_ ]?(?:sets?|data|split|20\d\d))?")
    for split, names in _NAMES.items()
}
_ANYWHERE = {split: re.compile(names) for split, names in _NAMES.items()}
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
    """Each path is a pair's folders, and then its name."""
    beside: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for path in paths:
        for depth, part in enumerate(path):
            beside[tuple(path[:depth])].add(part)
    likely = {place: _likely_splits(parts) for place, parts in beside.items()}
    found = {place: set(map(split_named, parts)) for place, parts in beside.items()}
    divided = {place for place, splits in found.items() if "train" in splits and splits & {"val", "test"}}

    def split_of(path: list[str]) -> str:
        places = [tuple(path[:depth]) for depth in range(len(path))]
        # A folder that is called just train or val overrules a scene or file within it, such as crash_test.
        named = set(map(split_named, path[:-1])) - {None}
        named = named or {likely[place].get(part) for place, part in zip(places, path, strict=True)}
        otherwise = "train" if divided.isdisjoint(places) else UNASSIGNED
        return next((split for split in _NAMES if split in named), otherwise)

    return list(map(split_of, paths))


def _likely_splits(names: set[str]) -> dict[str, str]:
    """test_2 or CityVal could be anything, unless a twin such as train or CityTrain is beside it."""
    forms = {}
    for name in names:
        text = re.sub(r"[-_ \d]", "", name.casefold())
        for split in ("train", "test", "val"):
            if found := _ANYWHERE[split].search(text):
                forms[name] = split, (text[: found.start()], text[found.end() :])
                break
    twins = {rest for split, rest in forms.values() if split == "train"}
    return {name: split for name, (split, rest) in forms.items() if rest in twins}
