"""The pairs that a run trains on: one data set, or several in fixed proportions."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.checks.identity import KnownContents
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import Dataset
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.data.sample import FlowDataset, Sample
from flowtrain.targets import Part

_TURNS = 5040  # The turns repeat after this many, a number that the usual weights divide exactly.


class HeldOutError(Exception):
    """The pair that was read is a validation pair, so the loader takes another."""


def training_pairs(
    config: DataConfig | Part, datasets: Sequence[Dataset], held_out: KnownContents | None = None
) -> FlowDataset:
    """Return the pairs as training sees them. `datasets` has one for each of the config's members."""
    if not isinstance(config, DataConfig):
        own = datasets[0].pairs
        assert isinstance(own, OwnPairs)
        return _Preprocessed(replace(own, seeds_by_index=False), held_out=held_out)
    members = config.members()
    sets: list[FlowDataset] = [
        _Preprocessed(dataset.pairs, member.config.is_halved, config.max_flow)
        for member, dataset in zip(members, datasets, strict=True)
    ]
    return sets[0] if len(sets) == 1 else Mixture(sets, [member.weight for member in members])


class Mixture:
    """Several data sets joined end to end, which take turns to fill the batches.

    The turns are regular, not random: with the weights 2, 1 and 1, every batch of four has exactly that mix.
    """

    def __init__(self, sets: Sequence[FlowDataset], weights: Sequence[float]) -> None:
        self.sets = list(sets)
        self.starts = [0, *itertools.accumulate(map(len, sets))]
        self._counts = [max(1, round(_TURNS * weight / sum(weights))) for weight in weights]
        times = [
            ((n + 0.5) / count, which, n) for which, count in enumerate(self._counts) for n in range(count)
        ]
        self._round = [(which, n) for _, which, n in sorted(times)]

    def turn(self, place: int) -> tuple[int, int]:
        """Return which set gives the run's pair number `place`, and how many that set has given before."""
        rounds, within = divmod(place, len(self._round))
        which, earlier = self._round[within]
        return which, rounds * self._counts[which] + earlier

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, index: int) -> Sample:
        which = bisect.bisect_right(self.starts, index) - 1
        return self.sets[which][index - self.starts[which]]


@dataclass(frozen=True)
class _Preprocessed:
    """Keeps validation pairs out, and applies `data.max_flow` and `data.half_size` to each sample."""

    pairs: FlowDataset
    halve: bool = False
    max_flow: float | None = None
    held_out: KnownContents | None = None

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Sample:
        sample = self.pairs[index]
        if self.held_out and sample in self.held_out:
            raise HeldOutError
        # This cheap upper bound spares most pairs the computation of every length.
        if self.max_flow and np.abs(sample.flow).max() * 2**0.5 > self.max_flow:
            valid = sample.valid & (np.hypot(*sample.flow.transpose(2, 0, 1)) <= self.max_flow)
            sample = replace(sample, flow=sample.flow * valid[..., None], valid=valid)
        return _halved(sample) if self.halve and min(sample.valid.shape) > 1 else sample


def _halved(sample: Sample) -> Sample:
    """Each new vector is half the mean of the valid ones among the four that it replaces."""
    height, width = (side // 2 for side in sample.valid.shape)

    def shrink(array: NDArray[Any]) -> NDArray[Any]:
        return cv2.resize(array[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)

    coverage = shrink(sample.valid.astype(np.float32))
    flow = shrink(sample.flow) / (2 * np.maximum(coverage, 0.25)[..., None])
    return Sample(sample.name, shrink(sample.first), shrink(sample.second), flow, coverage > 0)
