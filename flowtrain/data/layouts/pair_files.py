"""A data set on disk is a list of PairFiles, and each of those reads itself into a Sample."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flowtrain.data.io.bit_depth import in_eight_bits
from flowtrain.data.io.flow_files import read_flow
from flowtrain.data.io.images import read_mask, read_orientation, read_stored
from flowtrain.data.io.reading import check_same_size
from flowtrain.data.layouts.convention import Convention, as_frames_are_shown
from flowtrain.data.sample import Flow, Frame, Mask, Sample, Truth


@dataclass(frozen=True)
class PairFiles:
    name: str
    first: Path
    second: Path
    flow: Path  # In a test set, this is where the estimate goes within a submission.
    flow_noc: Path | None = None  # KITTI's ground truth without the occluded pixels
    mask: Path | None = None  # Sintel's occluded pixels, or KITTI's moving objects
    has_subpixels: bool = False  # Spring's flow has 2x2 vectors for each pixel.
    convention: Convention | None = None  # how to read the flow, for data=folder only

    def read(self) -> Sample:
        first, second = self.read_frames()
        flow, valid = self.read_flow((first, second))
        if self.is_doubled(flow.shape, first.shape):
            flow, valid = flow[::2, ::2].copy(), valid[::2, ::2].copy()  # as Spring's own loader does
        check_same_size(self.flow, flow.shape, self.first, first.shape)
        return Sample(self.name, first, second, flow, valid)

    def read_frames(self) -> tuple[Frame, Frame]:
        first, second = in_eight_bits([read_stored(self.first), read_stored(self.second)])
        check_same_size(self.second, second.shape, self.first, first.shape)
        return first, second

    def read_flow(self, frames: tuple[Frame, Frame] | None = None) -> tuple[Flow, Mask]:
        """The frames matter only if they have an orientation tag. Then they are read, unless given."""
        if self.convention is None:
            return read_flow(self.flow)
        flow, valid = self.convention.read(self.flow)
        if self.missing_frames() or not any(orientation := read_orientation(self.first)):
            return flow, valid
        return as_frames_are_shown(flow, valid, orientation, frames or self.read_frames())

    def read_truth(self, shape: tuple[int, ...], stored_estimate: Path | None = None) -> Truth:
        """Read all the ground truth there is, for scoring. `shape` is the frames' or the estimate's."""
        path = self.flow_noc if self.flow_noc and not self.flow.is_file() else self.flow
        flow, valid = self.read_flow() if path == self.flow else read_flow(path)
        if self.is_doubled(flow.shape, shape):
            quarters = [np.s_[y::2, x::2] for y in (0, 1) for x in (0, 1)]
            flow = np.stack([flow[quarter] for quarter in quarters], axis=2)
            valid = np.all([valid[quarter] for quarter in quarters], axis=0)
        elif stored_estimate:
            expected = (flow.shape[0] // 2, flow.shape[1] // 2) if self.has_subpixels else flow.shape
            check_same_size(stored_estimate, shape, f"the frames of {path}", expected)
        check_same_size(path, flow.shape, self.first, shape)
        mask = non_occluded = None
        if self.mask and self.mask.is_file():
            mask = read_mask(self.mask)
            check_same_size(self.mask, mask.shape, path, shape)
        if path == self.flow_noc:
            return Truth(None, (flow, valid), mask)
        if self.flow_noc and self.flow_noc.is_file():
            non_occluded = read_flow(self.flow_noc)
            check_same_size(self.flow_noc, non_occluded[0].shape, path, shape)
        return Truth((flow, valid), non_occluded, mask)

    def is_doubled(self, flow_shape: tuple[int, ...], frame_shape: tuple[int, ...]) -> bool:
        return self.has_subpixels and flow_shape[:2] == (2 * frame_shape[0], 2 * frame_shape[1])

    def missing(self) -> list[Path]:
        return [path for path in (self.first, self.second, self.flow) if not path.is_file()]

    def missing_frames(self) -> list[Path]:
        return [path for path in (self.first, self.second) if not path.is_file()]

    def missing_truth(self) -> list[Path]:
        """Either of KITTI's two ground truths is enough for some of the metrics."""
        return [] if self.flow.is_file() or (self.flow_noc and self.flow_noc.is_file()) else [self.flow]


# Returns those of a pair's files that a command needs and that do not exist, as PairFiles.missing does.
FindMissing = Callable[[PairFiles], list[Path]]


@dataclass(frozen=True)
class StoredPairs:
    files: list[PairFiles]
    incomplete: list[PairFiles]  # These are left out, because a file of theirs is missing.

    @classmethod
    def of(cls, pairs: Iterable[PairFiles], find_missing: FindMissing) -> "StoredPairs":
        found = cls([], [])
        for pair in pairs:
            (found.incomplete if find_missing(pair) else found.files).append(pair)
        return found

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Sample:
        return self.files[index].read()

    def where(self, keep: Callable[[PairFiles], bool]) -> "StoredPairs":
        return StoredPairs(list(filter(keep, self.files)), list(filter(keep, self.incomplete)))
