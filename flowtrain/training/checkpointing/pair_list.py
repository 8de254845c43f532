"""pairs.json lists what a run trains on, so that a resume can tell the same data from other data."""

import itertools
import json
import logging
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from flowtrain.atomic import write_bytes
from flowtrain.data.checks.identity import fingerprints
from flowtrain.data.datasets import Dataset
from flowtrain.data.io.folders import Folder, natural_order
from flowtrain.data.io.images import FRAME_SUFFIXES
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.errors import FlowtrainError
from flowtrain.profiling.records import FORMAT_VERSION

FILE_NAME = "pairs.json"
_NAMED = 3
log = logging.getLogger(__name__)


class PairList:
    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._datasets, self._count = datasets, sum(len(dataset.pairs) for dataset in datasets)
        self._pairs: dict[str, PairFiles] = {}
        self._fingerprints: dict[str, str] = {}
        for dataset in datasets:
            if isinstance(dataset.pairs, OwnPairs):
                self._fingerprints |= _own_fingerprints(dataset.pairs)
            files = dataset.pairs.files if isinstance(dataset.pairs, StoredPairs) else []
            for pair, mark in zip(files, fingerprints(files), strict=True):
                name = f"{dataset.name}/{pair.name}" if len(datasets) > 1 else pair.name
                self._pairs[name], self._fingerprints[name] = pair, mark

    def write(self, run: Path) -> None:
        if self._fingerprints:
            stored = {"format_version": FORMAT_VERSION, "pairs": self._fingerprints}
            write_bytes(run / FILE_NAME, (json.dumps(stored, indent=0) + "\n").encode())

    def require_same_as(self, run: Path, count: int | None, skipped: Sequence[str]) -> None:
        """`count` is the run's number of pairs, and `skipped` its messages on unreadable ones."""
        marks = _read(run)
        changes = list(self._changes(marks, skipped) if marks else self._changes_of_rule())
        same_count = count in (None, self._count)
        if same_count and not changes:
            return
        head = (
            "other pairs than the data has now"
            if same_count
            else f"{count} pairs and the data now has {self._count}"
        )
        causes = [*changes, *(one.describe() for one in self._datasets if one.left_out or one.is_partial)]
        raise FlowtrainError(
            f"{run} was trained on {head}, so it cannot go on as it was"
            + "".join(f"\n  {cause}" for cause in causes)
            + "\nCheck data.root, and put back any file that was removed. Or start a new run from its "
            f"weights, with checkpoint={shlex.quote(str(run))} in place of resume="
        )

    def _changes(self, before: dict[str, str], skipped: Sequence[str]) -> Iterator[str]:
        gone = [name for name in before if name not in self._fingerprints]
        new = [name for name in self._fingerprints if name not in before]
        # Damage, and its repair, leave a pair the same pair.
        edited = (
            name
            for name, mark in self._fingerprints.items()
            if not (gone or new)
            and before[name] != mark
            and not (name in self._pairs and _is_or_was_unreadable(self._pairs[name], skipped))
        )
        for what, names in (("gone", gone), ("new", new), ("with other contents", edited)):
            if first := list(itertools.islice(names, _NAMED + 1)):
                yield f"{what}: {', '.join(first[:_NAMED])}{' and more' * (len(first) > _NAMED)}"

    def _changes_of_rule(self) -> Iterator[str]:
        """Check a stored run that has no list. It paired each frame with the next by name, of any camera."""
        following: dict[Path, dict[str, str]] = {}
        for name, pair in self._pairs.items():
            if pair.convention is None or pair.first.stem.endswith("_img1"):
                continue
            if (folder := pair.first.parent) not in following:
                following[folder] = _next_by_name(folder)
            if (second := following[folder].get(pair.first.stem, pair.second.stem)) != pair.second.stem:
                yield f"{name} now leads to {pair.second.stem}, the next of its own series, not to {second}"
                return


def _own_fingerprints(pairs: OwnPairs) -> dict[str, str]:
    if pairs.is_repeatable():
        return pairs.fingerprints()
    log.warning(
        "%s differs each time it is read, so this run cannot be repeated or resumed exactly; draw random "
        "numbers from `random`, `numpy.random` or `torch` directly, which flowtrain seeds for each item",
        pairs.name(0),
    )
    return {}


def _next_by_name(folder: Path) -> dict[str, str]:
    series = defaultdict(list)
    for stem in sorted(Folder(folder).stems(FRAME_SUFFIXES), key=natural_order):
        series[re.sub(r"\d+(\.\d+)?", "#", stem.casefold())].append(stem)
    return dict(pair for stems in series.values() for pair in itertools.pairwise(stems))


def _is_or_was_unreadable(pair: PairFiles, skipped: Sequence[str]) -> bool:
    ends = tuple(str(Path(path.parent.name, path.name)) for path in (pair.first, pair.second, pair.flow))
    if any(cause.partition(": ")[0].endswith(ends) for cause in skipped):
        return True
    try:
        pair.read()
    except FlowtrainError:
        return True
    return False


def _read(run: Path) -> dict[str, str]:
    """Return each pair's fingerprint by its name, or nothing if the run has no readable list."""
    try:
        return dict(json.loads((run / FILE_NAME).read_bytes())["pairs"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
