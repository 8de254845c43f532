"""A data set on disk: a list of files for each pair."""

from dataclasses import dataclass
from pathlib import Path

from flowtrain.data.flow_files import read_flow
from flowtrain.data.images import read_frame
from flowtrain.data.sample import Flow, Mask, Sample
from flowtrain.errors import FlowtrainError


@dataclass(frozen=True)
class PairFiles:
    name: str
    first: Path
    second: Path
    flow: Path
    flow_noc: Path | None = None  # KITTI's ground truth without the occluded pixels

    def missing(self) -> list[Path]:
        return [path for path in (self.first, self.second, self.flow) if not path.is_file()]

    def read(self) -> Sample:
        first, second = read_frame(self.first), read_frame(self.second)
        self._check_size(self.second, second.shape, first.shape)
        flow, valid = read_flow(self.flow)
        self._check_size(self.flow, flow.shape, first.shape)
        return Sample(self.name, first, second, flow, valid)

    def read_non_occluded(self, sample: Sample) -> tuple[Flow, Mask] | None:
        if self.flow_noc is None or not self.flow_noc.is_file():
            return None
        flow, valid = read_flow(self.flow_noc)
        self._check_size(self.flow_noc, flow.shape, sample.first.shape)
        return flow, valid

    def _check_size(self, path: Path, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
        if shape[:2] != expected[:2]:
            raise FlowtrainError(
                f"{path}: is {shape[1]}x{shape[0]}, expected {expected[1]}x{expected[0]} like {self.first}"
            )


@dataclass(frozen=True)
class StoredPairs:
    files: list[PairFiles]
    incomplete: list[PairFiles]  # left out, because a file of theirs is missing

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Sample:
        return self.files[index].read()
