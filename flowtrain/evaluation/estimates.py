"""Where an estimate comes from: a network, OpenCV's DIS, or another tool's files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from flowtrain.data.datasets import LAYOUTS, Dataset
from flowtrain.data.flow_files import FLOW_SUFFIXES
from flowtrain.data.folders import Folder
from flowtrain.data.pair_files import PairFiles, StoredPairs
from flowtrain.data.sample import Flow, Frame
from flowtrain.errors import DivergedError, FlowtrainError

Predictor = Callable[[Frame, Frame], Flow]
_SMALLEST_FOR_DIS = 64  # it fails on a frame that cannot fill its pyramid


def finite_flow(predict: Predictor, first: Frame, second: Frame, name: str) -> Flow:
    flow = predict(first, second)
    if not np.isfinite(flow).all():
        raise DivergedError(f"the model's flow for pair {name} is not finite; it has diverged")
    return flow


def dis_flow(first: Frame, second: Frame) -> Flow:
    """Dense inverse search (Kroeger et al., ECCV 2016), with OpenCV's medium preset, on grey."""
    height, width = first.shape[:2]
    padding = [(0, max(0, _SMALLEST_FOR_DIS - side)) for side in (height, width)]
    one, other = (np.pad(cv2.cvtColor(f, cv2.COLOR_RGB2GRAY), padding, mode="edge") for f in (first, second))
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return np.asarray(dis.calc(one, other, None)[:height, :width], np.float32)  # type: ignore[call-overload]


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
        places = [place / inner for place in (own if is_shared else [*own, folder]) for inner in ("", "flow")]
        files = dataset.pairs.files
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
        paths = (listing.file(stem, FLOW_SUFFIXES) for stem in (name.name, pair.flow.stem, pair.first.stem))
        return next((path for path in paths if path.is_file()), Path(f"{name}{pair.flow.suffix.lower()}"))
