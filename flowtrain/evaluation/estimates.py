"""Where an estimate comes from: a network or another tool's files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowtrain.data.config import LAYOUTS
from flowtrain.data.datasets import Dataset
from flowtrain.data.io.folders import Folder
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.data.layouts.splits import split_named
from flowtrain.data.sample import Flow, Frame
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
        self._layout, self._folders = LAYOUTS[dataset.name], dict[Path, Folder]()
        # The last two are where `submit` puts Sintel's passes.
        own = [folder / dataset.name, folder / dataset.name.replace("_", "/")]
        own.append(folder / dataset.name.rpartition("_")[2])
        own += [] if is_shared else [folder]
        places, files = [place / inner for place in own for inner in ("", "flow")], dataset.pairs.files
        places += [
            place / name
            for place in places
            for name in Folder(place).folders()
            if split_named(name) == dataset.split
        ]
        try:
            self.folder = next(
                place
                for place in places
                if place.is_dir() and any(self._path(place, pair).is_file() for pair in files)
            )
        except StopIteration:
            example = self._path(own[0] if is_shared else folder, files[0])
            raise FlowtrainError(
                f"predictions={folder}: no estimate for {dataset.name}; expected files such as {example}"
            ) from None
        except OSError as error:
            raise FlowtrainError(f"{error.filename}: cannot be read: {error.strerror}") from error
        for pair in files:
            if (path := self.path(pair)).is_file() and any(
                truth and truth.is_file() and path.samefile(truth) for truth in (pair.flow, pair.flow_noc)
            ):
                raise FlowtrainError(
                    f"predictions={folder}: {path} is the ground truth itself, not an estimate"
                )

    def path(self, pair: PairFiles) -> Path:
        return self._path(self.folder, pair)

    def narrow(self, dataset: Dataset) -> Dataset:
        """Leaves out the pairs that have no estimate."""
        assert isinstance(dataset.pairs, StoredPairs)

        def lacks(pair: PairFiles) -> list[Path]:
            return dataset.lacks(pair) or [path for path in [self.path(pair)] if not path.is_file()]

        kept: list[PairFiles] = []
        lost: list[PairFiles] = []
        for pair in dataset.pairs.files:
            (kept if self.path(pair).is_file() else lost).append(pair)
        return replace(dataset, pairs=StoredPairs(kept, lost + dataset.pairs.incomplete), lacks=lacks)

    def _path(self, folder: Path, pair: PairFiles) -> Path:
        """By the ground truth's name, or else by the first frame's, as `predict` names its files."""
        name = folder / self._layout.flow_name(pair)
        listing = self._folders.setdefault(name.parent, Folder(name.parent))
        paths = (listing.flow(stem) for stem in (name.name, pair.flow.stem, pair.first.stem))
        return next((path for path in paths if path.is_file()), Path(f"{name}{pair.flow.suffix.lower()}"))
