"""Where an estimate comes from: a network or another tool's files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowtrain.data.config import LAYOUTS
from flowtrain.data.datasets import Dataset
from flowtrain.data.io.folders import Folder
from flowtrain.data.io.reading import naming_read_errors
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.data.layouts.user_splits import split_named
from flowtrain.data.sample import Flow, Frame, Mask
from flowtrain.errors import DivergedError, FlowtrainError

Predictor = Callable[[Frame, Frame], Flow]


def finite_flow(predict: Predictor, first: Frame, second: Frame, name: str) -> Flow:
    flow = predict(first, second)
    if not np.isfinite(flow).all():
        raise DivergedError(f"the model's flow for pair {name} is not finite; it has diverged")
    return flow


class StoredEstimates:
    """A folder whose files are named as the ground truth's are, in any flow format."""

    def __init__(self, folder: Path, dataset: Dataset, is_shared: bool) -> None:
        """If the folder `is_shared` by several benchmarks, each must have its own within it."""
        if not isinstance(dataset.pairs, StoredPairs):
            raise FlowtrainError("predictions= needs data= and data.root=, a data set on disk")
        if not folder.is_dir():
            raise FlowtrainError(f"predictions={folder}: no such folder")
        self._layout, self._listings = LAYOUTS[dataset.name], dict[Path, Folder]()
        with naming_read_errors(folder):
            self._folder = self._find_folder(folder, dataset, is_shared)
        for pair in dataset.pairs.files:
            path, truths = self.path(pair), filter(None, (pair.flow, pair.flow_noc))
            if path.is_file() and any(truth.is_file() and path.samefile(truth) for truth in truths):
                raise FlowtrainError(
                    f"predictions={folder}: {path} is the ground truth itself, not an estimate"
                )

    def path(self, pair: PairFiles) -> Path:
        return self._path(self._folder, pair)

    def narrow(self, dataset: Dataset) -> Dataset:
        """Leave out the pairs that have no estimate."""

        def find_missing(pair: PairFiles) -> list[Path]:
            return dataset.find_missing(pair) or ([] if self.path(pair).is_file() else [self.path(pair)])

        pairs = StoredPairs.of(dataset.stored.files + dataset.stored.incomplete, find_missing)
        return replace(dataset, pairs=pairs, find_missing=find_missing)

    def _find_folder(self, given: Path, dataset: Dataset, is_shared: bool) -> Path:
        """Try sintel_final/, sintel/final/, final/ and `given`, each also with flow/ or a split below."""
        name, pairs = dataset.name, dataset.stored.files
        tops = [given / name, given / name.replace("_", "/"), given / name.rpartition("_")[2]]
        if not is_shared:
            tops.append(given)
        places = [top / inner for top in tops for inner in ("", "flow")]
        below = [place / inner for place in places for inner in Folder(place).folders()]
        for place in places + [place for place in below if split_named(place.name) == dataset.split]:
            if place.is_dir() and any(self._path(place, pair).is_file() for pair in pairs):
                return place
        example = self._path(tops[0] if is_shared else given, pairs[0])
        raise FlowtrainError(f"predictions={given}: no estimate for {name}; expected files such as {example}")

    def _path(self, folder: Path, pair: PairFiles) -> Path:
        """Look for the ground truth's name, and then for the first frame's, which `predict` uses."""
        name = folder / self._layout.flow_name(pair)
        listing = self._listings.setdefault(name.parent, Folder(name.parent))
        paths = (listing.flow(stem) for stem in (name.name, pair.flow.stem, pair.first.stem))
        return next((path for path in paths if path.is_file()), Path(f"{name}{pair.flow.suffix.lower()}"))


def fill_like_kitti(flow: Flow, known: Mask) -> Flow:
    """Fill the pixels that a sparse estimate lacks, by the rule of KITTI's devkit.

    A gap in a row takes the smaller u and v of its two ends, or its only end.
    Empty rows at the top and bottom copy the nearest row. Those in between stay as they are.
    """
    height, width = known.shape
    if known.all() or not known.any():
        return flow
    columns, rows = np.arange(width), np.arange(height)
    left = np.maximum.accumulate(np.where(known, columns, -1), axis=1)
    right = np.minimum.accumulate(np.where(known, columns, width)[:, ::-1], axis=1)[:, ::-1]
    ends = np.where(left < 0, right, left), np.where(right == width, left, right)
    filled = np.minimum(*(flow[rows[:, None], end.clip(0, width - 1)] for end in ends))
    used = np.flatnonzero(known.any(axis=1))
    return np.asarray(filled[rows.clip(used[0], used[-1])], np.float32)
