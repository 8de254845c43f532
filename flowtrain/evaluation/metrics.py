"""Each benchmark's metrics, defined and averaged as its devkit does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from flowtrain.data.sample import Flow, Mask

Values = NDArray[np.float64]  # one for each valid pixel

_WAUC_LIMITS = np.arange(1, 101) / 20
_WAUC_WEIGHTS = 1 - np.arange(100) / 100
# By the number of limits that an error exceeds.
_WAUC_SCORES = 100 * np.append(np.cumsum(_WAUC_WEIGHTS[::-1])[::-1], 0) / _WAUC_WEIGHTS.sum()


class Errors:
    """An estimate against one ground truth, at its valid pixels. All of a pair's metrics share it."""

    def __init__(self, estimate: Flow, truth: Flow, valid: Mask, marked: Mask | None = None) -> None:
        def at_valid(flow: Flow) -> Values:
            return np.stack([flow[..., 0][valid], flow[..., 1][valid]], dtype=np.float64)

        self._estimate = at_valid(estimate)
        # Of Spring's four true vectors, the nearest gives the error, and the longest the length.
        truths = [at_valid(one) for one in ([truth] if truth.ndim == 3 else np.moveaxis(truth, 2, 0))]
        self._truth = truths[0]
        self.error = reduce(np.minimum, (_length(self._estimate - one) for one in truths))
        self.length = reduce(np.maximum, map(_length, truths))
        self.marked = None if marked is None else marked[valid]

    def degrees(self) -> Values:
        """The angle between the vectors (u, v, 1)."""
        (u, v), (true_u, true_v) = self._estimate, self._truth
        # The cross product's length; an arc cosine would lose the small angles.
        return np.degrees(
            np.arctan2(np.hypot(self.error, u * true_v - v * true_u), u * true_u + v * true_v + 1)
        )


def _length(vectors: Values) -> Values:
    return np.sqrt(vectors[0] ** 2 + vectors[1] ** 2)


@dataclass(frozen=True)
class Tally:
    """One pair's share of a metric."""

    total: float
    pixels: int


@dataclass(frozen=True)
class Metric:
    name: str
    per_pixel: Callable[[Values, Values], Values]  # of the error and the true length
    pooled: bool = False  # all pixels count alike; otherwise all pairs do
    non_occluded: bool = False  # scored against KITTI's flow_noc
    unit: str = "px"  # in "deg", the error is the angle
    marked: bool | None = None  # only the pixels that the pair's mask marks, or only the others
    speeds: Callable[[Values], Mask] | None = None  # only the pixels whose true length passes

    def tally_errors(self, errors: Errors) -> Tally | None:
        """None if the pair lacks the mask that this needs."""
        values = self.per_pixel(errors.degrees() if self.unit == "deg" else errors.error, errors.length)
        if self.marked is not None:
            if errors.marked is None:
                return None
            values = values[errors.marked == self.marked]
        elif self.speeds:
            values = values[self.speeds(errors.length)]
        return Tally(float(values.sum()), len(values))

    def average(self, tallies: Sequence[Tally]) -> float | None:
        """None if there is no ground truth to score against."""
        tallies = [tally for tally in tallies if tally.pixels]
        if not tallies:
            return None
        if self.pooled:
            return sum(tally.total for tally in tallies) / sum(tally.pixels for tally in tallies)
        return fmean(tally.total / tally.pixels for tally in tallies)


def _error(error: Values, length: Values) -> Values:
    return error


def _over_1_pixel(error: Values, length: Values) -> Values:
    return np.where(error <= 1, 0.0, 100.0)  # this way round, a NaN is an outlier


def _over_3_pixels(error: Values, length: Values) -> Values:
    return np.where(error <= 3, 0.0, 100.0)


def _over_3_pixels_and_5_percent(error: Values, length: Values) -> Values:
    return np.where((error <= 3) | (error <= 0.05 * length), 0.0, 100.0)


def _weighted_share_within_limits(error: Values, length: Values) -> Values:
    return _WAUC_SCORES[np.searchsorted(_WAUC_LIMITS, error)]


def _fl(name: str, non_occluded: bool = False, marked: bool | None = None) -> Metric:
    return Metric(name, _over_3_pixels_and_5_percent, True, non_occluded, "%", marked)


_SINTEL = [
    Metric("epe", _error, pooled=True),
    Metric("epe_matched", _error, pooled=True, marked=False),
    Metric("epe_unmatched", _error, pooled=True, marked=True),
    Metric("epe_s0_10", _error, pooled=True, speeds=lambda length: length < 10),
    Metric("epe_s10_40", _error, pooled=True, speeds=lambda length: (length >= 10) & (length <= 40)),
    Metric("epe_s40_plus", _error, pooled=True, speeds=lambda length: length > 40),
]
_BENCHMARKS = {
    "sintel_clean": _SINTEL,
    "sintel_final": _SINTEL,
    "kitti2012": [
        Metric("epe", _error),
        Metric("out_all", _over_3_pixels, unit="%"),
        Metric("out_noc", _over_3_pixels, non_occluded=True, unit="%"),
        Metric("avg_all", _error),
        Metric("avg_noc", _error, non_occluded=True),
    ],
    "kitti2015": [
        Metric("epe", _error),
        _fl("fl_all"),
        _fl("fl_bg", marked=False),
        _fl("fl_fg", marked=True),
        Metric("epe_noc", _error, non_occluded=True),
        _fl("fl_all_noc", non_occluded=True),
        _fl("fl_bg_noc", non_occluded=True, marked=False),
        _fl("fl_fg_noc", non_occluded=True, marked=True),
    ],
    "middlebury": [Metric("epe", _error), Metric("angular_error", _error, unit="deg")],
    "spring": [
        Metric("epe", _error, pooled=True),
        Metric("1px", _over_1_pixel, pooled=True, unit="%"),
        _fl("fl"),
        Metric("wauc", _weighted_share_within_limits, pooled=True, unit="%"),
    ],
}


def metrics_for(dataset: str) -> list[Metric]:
    return list(_BENCHMARKS.get(dataset, [Metric("epe", _error)]))
