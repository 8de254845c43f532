"""Each benchmark's metrics, defined and averaged as its devkit does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowtrain.data.sample import Flow, Mask

Values = NDArray[np.float64]  # one for each valid pixel

_WAUC_LIMITS = np.arange(1, 101) / 20
_WAUC_WEIGHTS = 1 - np.arange(100) / 100
# A pixel's score, indexed by the number of limits that its error exceeds.
_WAUC_SCORES = 100 * np.append(np.cumsum(_WAUC_WEIGHTS[::-1])[::-1], 0) / _WAUC_WEIGHTS.sum()


class Errors:
    """Compares an estimate with one ground truth. Each method gives a value for each valid pixel."""

    def __init__(self, estimate: Flow, truth: Flow, valid: Mask, marked: Mask | None) -> None:
        def at_valid(flow: Flow) -> Values:
            return np.stack([flow[..., 0][valid], flow[..., 1][valid]], dtype=np.float64)

        self._estimate = at_valid(estimate)
        # Of Spring's four true vectors, the nearest gives the error, and the longest the length.
        truths = [at_valid(one) for one in ([truth] if truth.ndim == 3 else np.moveaxis(truth, 2, 0))]
        self._truth = truths[0]
        self._error = reduce(np.minimum, (_length(self._estimate - one) for one in truths))
        self.true_length = reduce(np.maximum, map(_length, truths))
        self.marked = None if marked is None else marked[valid]

    def end_point(self) -> Values:
        return self._error

    def angular(self) -> Values:
        """The angle between the vectors (u, v, 1), in degrees. An arc cosine would lose small angles."""
        (u, v), (true_u, true_v) = self._estimate, self._truth
        cross_length = np.hypot(self._error, u * true_v - v * true_u)
        return np.degrees(np.arctan2(cross_length, u * true_u + v * true_v + 1))

    def over_1_pixel(self) -> Values:
        return np.where(self._error <= 1, 0.0, 100.0)  # Written this way round, a NaN is an outlier.

    def over_3_pixels(self) -> Values:
        return np.where(self._error <= 3, 0.0, 100.0)

    def over_3_pixels_and_5_percent(self) -> Values:
        return np.where((self._error <= 3) | (self._error <= 0.05 * self.true_length), 0.0, 100.0)

    def wauc(self) -> Values:
        return _WAUC_SCORES[np.searchsorted(_WAUC_LIMITS, self._error)]


def _length(vectors: Values) -> Values:
    return np.sqrt(vectors[0] ** 2 + vectors[1] ** 2)


class PixelSum(NamedTuple):
    """A metric's sum over the pixels of one pair."""

    total: float
    pixels: int


@dataclass(frozen=True)
class Metric:
    name: str
    per_pixel: Callable[[Errors], Values] = Errors.end_point
    unit: str = "px"
    pooled: bool = False  # The mean is over all pixels of all pairs, rather than over the pairs' means.
    non_occluded: bool = False  # It is scored against KITTI's flow_noc.
    marked: bool | None = None  # Count only the pixels that the pair's mask marks, or only the others.
    speeds: Callable[[Values], Mask] | None = None  # Count only the pixels whose true length this accepts.

    def sum(self, errors: Errors) -> PixelSum | None:
        """Return None if the pair lacks the mask that this metric needs."""
        values = self.per_pixel(errors)
        if self.marked is not None:
            if errors.marked is None:
                return None
            values = values[errors.marked == self.marked]
        elif self.speeds:
            values = values[self.speeds(errors.true_length)]
        return PixelSum(float(values.sum()), len(values))

    def average(self, sums: Sequence[PixelSum]) -> float | None:
        """Return None if no pixel had ground truth."""
        sums = [one for one in sums if one.pixels]
        if not sums:
            return None
        if self.pooled:
            return sum(one.total for one in sums) / sum(one.pixels for one in sums)
        return fmean(one.total / one.pixels for one in sums)


_fl = partial(Metric, per_pixel=Errors.over_3_pixels_and_5_percent, unit="%", pooled=True)
_SINTEL = [
    Metric("epe", pooled=True),
    Metric("epe_matched", pooled=True, marked=False),
    Metric("epe_unmatched", pooled=True, marked=True),
    Metric("epe_s0_10", pooled=True, speeds=lambda length: length < 10),
    Metric("epe_s10_40", pooled=True, speeds=lambda length: (length >= 10) & (length <= 40)),
    Metric("epe_s40_plus", pooled=True, speeds=lambda length: length > 40),
]
_BENCHMARKS = {
    "sintel_clean": _SINTEL,
    "sintel_final": _SINTEL,
    "kitti2012": [
        Metric("epe"),
        Metric("out_all", Errors.over_3_pixels, "%"),
        Metric("out_noc", Errors.over_3_pixels, "%", non_occluded=True),
        Metric("avg_all"),
        Metric("avg_noc", non_occluded=True),
    ],
    "kitti2015": [
        Metric("epe"),
        _fl("fl_all"),
        _fl("fl_bg", marked=False),
        _fl("fl_fg", marked=True),
        Metric("epe_noc", non_occluded=True),
        _fl("fl_all_noc", non_occluded=True),
        _fl("fl_bg_noc", non_occluded=True, marked=False),
        _fl("fl_fg_noc", non_occluded=True, marked=True),
    ],
    "middlebury": [Metric("epe"), Metric("angular_error", Errors.angular, "deg")],
    "spring": [
        Metric("epe", pooled=True),
        Metric("1px", Errors.over_1_pixel, "%", pooled=True),
        _fl("fl"),
        Metric("wauc", Errors.wauc, "%", pooled=True),
    ],
}


def metrics_for(dataset: str) -> list[Metric]:
    return _BENCHMARKS.get(dataset, [Metric("epe")])
