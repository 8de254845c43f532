"""Find a data set's root from a folder that may be one too high or too low."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flowtrain.data.io.folders import Folder
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.errors import FlowtrainError

Lack = Callable[[PairFiles], list[Path]]  # the missing files that make a pair useless
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Search:
    name: str
    root_key: str  # the config key that errors name
    list_pairs: Callable[[Path], Iterator[PairFiles]]
    lacks: Lack
    is_in_a_root: Callable[[Path], bool]
    tree: str
    why_no_pair: Callable[[Path], str | None] = lambda _: None

    def find(self, given: Path) -> tuple[Path, StoredPairs]:
        try:
            root = self._choose(given)
            usable: list[PairFiles] = []
            incomplete: list[PairFiles] = []
            for pair in self.list_pairs(root):
                (incomplete if self.lacks(pair) else usable).append(pair)
        except OSError as error:
            raise FlowtrainError(f"{error.filename}: cannot be read: {error.strerror}") from error
        if not usable:
            fault = f"no {self.name} pairs here"
            if incomplete:
                fault = f"no pair is whole; {self.lacks(incomplete[0])[0]} is missing"
            raise self._error(given, self.why_no_pair(root) or fault)
        if root != given:
            log.info("%s is in %s", self.name, root)
        return root, StoredPairs(usable, incomplete)

    def _choose(self, given: Path) -> Path:
        if not given.is_dir():
            raise self._error(given, "is a file, not a folder" if given.exists() else "no such folder")
        # A link may be named like a part of the data set, or lead to one.
        above = [path.parent for path in (given, given.resolve()) if self.is_in_a_root(path)]
        # Whole pairs first: flow alone may be anything, even the predictions that are to be scored.
        for lacks in dict.fromkeys([PairFiles.missing, self.lacks]):
            if root := next((root for root in (given, *above) if self._holds(root, lacks)), None):
                return root
            folders = [given / name for name in Folder(given).folders()]
            below = list({root.resolve(): root for root in folders if self._holds(root, lacks)}.values())
            if len(below) > 1:
                found = ", ".join(root.name for root in below[:4])
                raise FlowtrainError(f"{self.root_key}={given}: {self.name} is in each of {found}; name one")
            if below:
                return below[0]
        return given

    def _holds(self, root: Path, lacks: Lack) -> bool:
        try:
            return any(not lacks(pair) for pair in self.list_pairs(root))
        except OSError:
            return False  # a neighbour that is not ours to read

    def _error(self, given: Path, fault: str) -> FlowtrainError:
        return FlowtrainError(f"{self.root_key}={given}: {fault}\nExpected a folder that holds:\n{self.tree}")
