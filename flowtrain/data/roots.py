"""Find a data set's root and list its pairs. The folder that the user gave may be one too high or low."""

import inspect
import logging
import textwrap
from pathlib import Path

from flowtrain.data.config import LAYOUTS, DataConfig
from flowtrain.data.io.folders import Folder
from flowtrain.data.io.reading import naming_read_errors
from flowtrain.data.layouts.pair_files import FindMissing, PairFiles, StoredPairs
from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path

log = logging.getLogger(__name__)


class RootSearch:
    """`key` is the config key that errors name. The split "server" is a benchmark's test set."""

    def __init__(self, config: DataConfig, split: str, key: str, find_missing: FindMissing) -> None:
        self._layout = layout = LAYOUTS[config.name]
        self._find_missing = find_missing
        if split == "server":
            self._name, tree, self._list_pairs = f"{config.name} test", layout.test_tree, layout.test_pairs
        else:
            self._name, tree = config.name, inspect.getdoc(layout) or ""
            self._list_pairs = lambda root: layout.pairs(root, config.selection(split))
        self._tree = textwrap.indent(tree, "  ")
        given = config.roots.of(config.name) if config.root is None else config.root
        if given is None:
            raise FlowtrainError(f"{config.name} needs {key}=DIR, the folder that holds:\n{self._tree}")
        self._given = user_path(given)
        self._key = f"data.roots.{config.roots.key(config.name)}" if config.root is None else key

    def find(self) -> tuple[Path, StoredPairs]:
        with naming_read_errors(self._given):
            root = self._choose_root(self._given)
            pairs = StoredPairs.of(self._list_pairs(root), self._find_missing)
        if not pairs.files:
            fault = f"no {self._name} pairs here"
            if pairs.incomplete:
                fault = f"no pair is whole; {self._find_missing(pairs.incomplete[0])[0]} is missing"
            raise self._error(self._layout.why_no_pair(root) or fault)
        if root != self._given:
            log.info("%s is in %s", self._name, root)
        return root, pairs

    def _choose_root(self, given: Path) -> Path:
        if not given.is_dir():
            raise self._error("is a file, not a folder" if given.exists() else "no such folder")
        # A link may be named like a part of the data set, or lead to one.
        above = [path.parent for path in (given, given.resolve()) if self._layout.is_in_a_root(path)]
        # Look for whole pairs first: flow alone may be anything, even the predictions to be scored.
        for missing in dict.fromkeys([PairFiles.missing, self._find_missing]):
            if root := next((root for root in (given, *above) if self._has_pair(root, missing)), None):
                return root
            folders = [given / name for name in Folder(given).folders()]
            below = list({root.resolve(): root for root in folders if self._has_pair(root, missing)}.values())
            if len(below) > 1:
                found = ", ".join(root.name for root in below[:4])
                raise FlowtrainError(f"{self._key}={given}: {self._name} is in each of {found}; name one")
            if below:
                return below[0]
        return given

    def _has_pair(self, root: Path, find_missing: FindMissing) -> bool:
        try:
            return any(not find_missing(pair) for pair in self._list_pairs(root))
        except OSError:
            return False  # A neighbouring folder may not be ours to read.

    def _error(self, fault: str) -> FlowtrainError:
        advice = f"Expected a folder that holds:\n{self._tree}"
        return FlowtrainError(f"{self._key}={self._given}: {fault}\n{advice}")
