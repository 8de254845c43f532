"""Score estimates on whole frames, beside the score of predicting no motion."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from flowtrain.data.datasets import Dataset
from flowtrain.data.io.flow_files import read_flow
from flowtrain.data.io.reading import check_same_size
from flowtrain.data.layouts.pair_files import StoredPairs
from flowtrain.data.sample import Flow, Frame, Sample, Truth
from flowtrain.evaluation.estimates import Predictor, StoredEstimates, fill_like_kitti, finite_flow
from flowtrain.evaluation.metrics import Errors, PixelSum, metrics_for

Figures = dict[str, float | None]  # by metric; None where a metric's ground truth is absent
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EstimatedPair:
    name: str
    frames: tuple[Frame, Frame] | None
    estimate: Flow
    truth: Truth
    unknown_pixels: int = 0  # those that a stored estimate lacks, and the ground truth has

    def sample(self) -> Sample:
        """Return the pair as pictures need it. Frames that were not read are grey."""
        flow, valid = self.truth.widest
        first, second = self.frames or [np.full((*valid.shape, 3), 128, np.uint8)] * 2
        return Sample(self.name, first, second, flow if flow.ndim == 3 else flow[:, :, 0], valid)


@dataclass(frozen=True)
class PairSums:
    """One pair's sum of each metric, for the estimate and for what it is compared with."""

    name: str
    estimate: dict[str, PixelSum]
    zero_flow: dict[str, PixelSum]
    baseline: dict[str, PixelSum]
    unknown_pixels: int


@dataclass(frozen=True)
class Scores:
    metrics: Figures
    zero_flow: Figures
    baseline: Figures | None
    per_pair: dict[str, Figures]
    pairs_by_metric: dict[str, int]  # how many pairs have the files that each metric needs
    unknown_pixels: int


def score(source: Predictor | StoredEstimates, dataset: Dataset, baseline: Predictor | None = None) -> Scores:
    """Estimate and score each pair, and average. A `baseline` is scored on the same pairs."""
    pairs: list[PairSums] = []
    has_warned = False
    for index in tqdm(range(len(dataset.pairs)), unit="pair", leave=False, disable=None):
        pair = estimate_pair(source, dataset, index, wants_frames=bool(baseline))
        pairs.append(score_pair(pair, dataset.name, baseline))
        if pair.unknown_pixels and not has_warned:
            has_warned = True
            fate = "are filled from their neighbours" if dataset.name.startswith("kitti") else "count as zero"
            log.warning("the estimate for %s has unknown or non-finite pixels; all such %s", pair.name, fate)
    return average_scores(pairs, dataset.name, has_baseline=bool(baseline))


def estimate_pair(
    source: Predictor | StoredEstimates, dataset: Dataset, index: int, wants_frames: bool
) -> EstimatedPair:
    """Get a pair's estimate and ground truth. Beside a stored estimate, frames are read only if wanted."""
    if isinstance(source, StoredEstimates):
        pair = dataset.stored.files[index]
        estimate, known = read_flow(source.path(pair))
        if dataset.name.startswith("kitti"):
            estimate = fill_like_kitti(estimate, known)
        truth = pair.read_truth(estimate.shape, source.path(pair))
        frames = pair.read_frames() if wants_frames and not pair.missing_frames() else None
        if frames:
            check_same_size(pair.first, frames[0].shape, pair.flow, estimate.shape)
        unknown_pixels = int(np.count_nonzero(truth.widest[1] & ~known))
        return EstimatedPair(pair.name, frames, estimate, truth, unknown_pixels)
    if isinstance(dataset.pairs, StoredPairs):
        pair = dataset.pairs.files[index]
        name, frames = pair.name, pair.read_frames()
        truth = pair.read_truth(frames[0].shape)
    else:
        sample = dataset.pairs[index]
        name, frames, truth = sample.name, (sample.first, sample.second), Truth((sample.flow, sample.valid))
    return EstimatedPair(name, frames, finite_flow(source, *frames, name), truth)


def score_pair(pair: EstimatedPair, benchmark: str, baseline: Predictor | None = None) -> PairSums:
    return PairSums(
        pair.name,
        _sums(benchmark, pair.estimate, pair.truth),
        _sums(benchmark, np.zeros_like(pair.estimate), pair.truth),
        _sums(benchmark, baseline(*pair.frames), pair.truth) if baseline and pair.frames else {},
        pair.unknown_pixels,
    )


def average_scores(pairs: Sequence[PairSums], benchmark: str, has_baseline: bool = False) -> Scores:
    metrics = metrics_for(benchmark)

    def averages(sums: list[dict[str, PixelSum]]) -> Figures:
        return {m.name: m.average([one[m.name] for one in sums if m.name in one]) for m in metrics}

    return Scores(
        metrics=averages([pair.estimate for pair in pairs]),
        zero_flow=averages([pair.zero_flow for pair in pairs]),
        baseline=averages([pair.baseline for pair in pairs]) if has_baseline else None,
        per_pair={pair.name: averages([pair.estimate]) for pair in pairs},
        pairs_by_metric={m.name: sum(m.name in pair.zero_flow for pair in pairs) for m in metrics},
        unknown_pixels=sum(pair.unknown_pixels for pair in pairs),
    )


def _sums(benchmark: str, estimate: Flow, truth: Truth) -> dict[str, PixelSum]:
    """Sum each metric that the pair has the ground truth for."""
    sums = {}
    for is_non_occluded, part in ((False, truth.everywhere), (True, truth.non_occluded)):
        if part:
            errors = Errors(estimate, *part, truth.marked)
            for metric in metrics_for(benchmark):
                if metric.non_occluded == is_non_occluded and (total := metric.sum(errors)):
                    sums[metric.name] = total
    return sums
