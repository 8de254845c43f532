"""The types that data sets yield."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]  # (H, W, 3), RGB
Flow = NDArray[np.float32]  # (H, W, 2): u to the right and v down, in pixels
Mask = NDArray[np.bool_]  # (H, W)


@dataclass(frozen=True)
class Sample:
    """One pair of frames, with the flow from the first to the second."""

    name: str
    first: Frame
    second: Frame
    flow: Flow  # zero where not valid
    valid: Mask


@dataclass(frozen=True)
class Truth:
    """The ground truth that a pair is scored against. A part is None if its file is absent."""

    everywhere: tuple[Flow, Mask] | None  # Spring's flow is (H, W, 4, 2): four vectors a pixel
    non_occluded: tuple[Flow, Mask] | None = None
    marked: Mask | None = None  # Sintel's occluded pixels, or KITTI's moving objects

    @property
    def widest(self) -> tuple[Flow, Mask]:
        """The flow that covers the most pixels."""
        widest = self.everywhere or self.non_occluded
        assert widest is not None
        return widest


class FlowDataset(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sample: ...


def spread_over(count: int, most: int | None) -> list[int]:
    """At most `most` indices, evenly spread over a data set of `count` pairs."""
    chosen = min(count, most or count)
    return [n * count // chosen for n in range(chosen)]
