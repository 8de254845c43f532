"""Tell from the names of their folders which of the user's pairs are held out."""

import re
from collections import defaultdict
from dataclasses import replace

from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs

# If several apply to a pair, as in train/val/, the one listed first counts.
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
UNASSIGNED = "unassigned"  # for pairs that lie beside a training and a held-out folder, and in neither


def split_named(folder: str) -> str | None:
    return next((split for split, whole in _WHOLE.items() if whole.fullmatch(folder.casefold())), None)


def by_split(pairs: StoredPairs) -> dict[str, StoredPairs]:
    """Return the splits that have a whole pair. If no name says otherwise, a pair is for training."""
    split_of = _assign_splits([pair.name for pair in pairs.files + pairs.incomplete])

    def pairs_in(split: str) -> StoredPairs:
        return pairs.where(lambda pair: split_of[pair.name] == split)

    return {split: pairs_in(split) for split in dict.fromkeys(split_of[pair.name] for pair in pairs.files)}


def without_split_folder(pairs: StoredPairs) -> StoredPairs:
    """Drop a common "val/" or the like, so that the pairs are named as if that folder were the root."""
    top = pairs.files[0].name.partition("/")[0]
    if not split_named(top) or not all(p.name.startswith(f"{top}/") for p in pairs.files + pairs.incomplete):
        return pairs

    def shortened(files: list[PairFiles]) -> list[PairFiles]:
        return [replace(pair, name=pair.name.removeprefix(f"{top}/")) for pair in files]

    return StoredPairs(shortened(pairs.files), shortened(pairs.incomplete))


def _assign_splits(names: list[str]) -> dict[str, str]:
    """Map each pair's name, such as "city/val/0001", to its split."""
    paths = [name.split("/") for name in names]
    beside: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)  # the names within each folder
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

    return {"/".join(path): split_of(path) for path in paths}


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
