"""Find a data set's root from a folder that may be one too high or too low."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flowtrain.data.folders import Folder
from flowtrain.data.pair_files import PairFiles, StoredPairs
from flowtrain.errors import FlowtrainError

Lack = Callable[[PairFiles], list[Path]]  # the missing files that make a pair useless
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Search:
    name: str
    root_key: str  # the config key that errors name
    list_pairs: Callable[[Path], Iterator[PairFiles]]
    lacks: Lack
    top_folders: str
    tree: str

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
            raise self._error(given, fault)
        if root != given:
            log.info("%s is in %s", self.name, root)
        return root, StoredPairs(usable, incomplete)

    def _choose(self, given: Path) -> Path:
        if not given.is_dir():
            raise self._error(given, "is a file, not a folder" if given.exists() else "no such folder")
        # A link may be named like a part of the data set, or lead to one.
        inner = [path for path in (given, given.resolve()) if re.fullmatch(self.top_folders, path.name)]
        for root in (*(path.parent for path in inner), given):
            if self._holds(root, self.lacks):
                return root
        below = [given / name for name in Folder(given).folders() if self._holds(given / name, self.lacks)]
        # The two KITTI sets differ only in their frames' folders.
        below = [root for root in below if self._holds(root, PairFiles.missing_frames)] or below
        below = list({root.resolve(): root for root in below}.values())
        if len(below) > 1:
            found = ", ".join(root.name for root in below[:4])
            raise FlowtrainError(f"{self.root_key}={given}: {self.name} is in each of {found}; name one")
        return below[0] if below else given

    def _holds(self, root: Path, lacks: Lack) -> bool:
        try:
            return any(not lacks(pair) for pair in self.list_pairs(root))
        except OSError:
            return False  # a neighbour that is not ours to read

    def _error(self, given: Path, fault: str) -> FlowtrainError:
        return FlowtrainError(f"{self.root_key}={given}: {fault}\nExpected a folder that holds:\n{self.tree}")
