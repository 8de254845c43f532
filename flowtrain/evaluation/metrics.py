"""Each benchmark's metrics, defined and averaged as its devkit does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from flowtrain.data.sample import Flow, Mask

Values = NDArray[np.float64]  # one for each valid pixel


@dataclass(frozen=True)
class Tally:
    """One pair's share of a metric."""

    total: float
    pixels: int


@dataclass(frozen=True)
class Metric:
    name: str
    per_pixel: Callable[[Values, Values], Values]  # of the end-point error and the true length
    pooled: bool = False  # all pixels count alike; otherwise all pairs do
    non_occluded: bool = False  # scored against KITTI's flow_noc

    def tally(self, estimate: Flow, truth: Flow, valid: Mask) -> Tally:
        true_vectors = truth[valid].astype(np.float64)
        error = np.hypot(*(estimate[valid] - true_vectors).T)
        return Tally(float(self.per_pixel(error, np.hypot(*true_vectors.T)).sum()), len(error))

    def average(self, tallies: Sequence[Tally]) -> float | None:
        """None if there is no ground truth to score against."""
        tallies = [tally for tally in tallies if tally.pixels]
        if not tallies:
            return None
        if self.pooled:
            return sum(tally.total for tally in tallies) / sum(tally.pixels for tally in tallies)
        return fmean(tally.total / tally.pixels for tally in tallies)


def _end_point_error(error: Values, length: Values) -> Values:
    return error


def _over_3_pixels(error: Values, length: Values) -> Values:
    return np.where(error <= 3, 0.0, 100.0)  # this way round, a NaN is an outlier


def _over_3_pixels_and_5_percent(error: Values, length: Values) -> Values:
    return np.where((error <= 3) | (error <= 0.05 * length), 0.0, 100.0)


def metrics_for(dataset: str) -> list[Metric]:
    metrics = [Metric("epe", _end_point_error, pooled=dataset.startswith("sintel"))]
    if dataset == "kitti2012":
        metrics += [Metric("out_all", _over_3_pixels), Metric("out_noc", _over_3_pixels, non_occluded=True)]
    if dataset == "kitti2015":
        metrics += [Metric("fl_all", _over_3_pixels_and_5_percent, pooled=True)]
    return metrics
