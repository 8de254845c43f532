"""Score estimates on whole frames, beside the score of predicting no motion."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from flowtrain.data.datasets import Dataset
from flowtrain.data.io.flow_files import read_flow
from flowtrain.data.io.reading import check_same_size
from flowtrain.data.layouts.pair_files import StoredPairs
from flowtrain.data.sample import Flow, Frame, Sample, Truth
from flowtrain.evaluation.estimates import Predictor, StoredEstimates, finite_flow
from flowtrain.evaluation.holes import fill_like_kitti
from flowtrain.evaluation.metrics import Errors, Metric, Tally, metrics_for

Figures = dict[str, float | None]  # None where the ground truth for a metric is absent
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    metrics: Figures
    zero_flow: Figures
    per_pair: dict[str, Figures]
    baseline: Figures | None
    pairs_by_metric: dict[str, int]  # that have the files for it
    units: dict[str, str]
    unknown_pixels: int  # that a stored estimate lacks, and the ground truth has


@dataclass(frozen=True)
class PairTallies:
    """One pair's share of each metric, by its name."""

    name: str
    estimate: dict[str, Tally]
    zero_flow: dict[str, Tally]
    baseline: dict[str, Tally]
    unknown_pixels: int


@dataclass(frozen=True)
class Case:
    name: str
    frames: tuple[Frame, Frame] | None
    estimate: Flow
    truth: Truth
    unknown_pixels: int = 0

    def sample(self) -> Sample:
        """For pictures. Frames that were not read are grey."""
        flow, valid = self.truth.widest
        first, second = self.frames or [np.full((*valid.shape, 3), 128, np.uint8)] * 2
        return Sample(self.name, first, second, flow if flow.ndim == 3 else flow[:, :, 0], valid)


def load_case(source: Predictor | StoredEstimates, dataset: Dataset, index: int, wants_frames: bool) -> Case:
    """A predictor always gets the frames. Stored estimates are scored without them."""
    if not isinstance(dataset.pairs, StoredPairs):
        assert not isinstance(source, StoredEstimates)
        made = dataset.pairs[index]
        estimate = finite_flow(source, made.first, made.second, made.name)
        return Case(made.name, (made.first, made.second), estimate, Truth((made.flow, made.valid)))
    pair = dataset.pairs.files[index]
    if not isinstance(source, StoredEstimates):
        frames = pair.read_frames()
        truth = pair.read_truth(frames[0].shape)
        return Case(pair.name, frames, finite_flow(source, *frames, pair.name), truth)
    path = source.path(pair)
    estimate, known = read_flow(path)
    if dataset.name.startswith("kitti"):
        estimate = fill_like_kitti(estimate, known)
    truth = pair.read_truth(estimate.shape, path)
    read = pair.read_frames() if wants_frames and not pair.missing_frames() else None
    if read:
        check_same_size(pair.first, read[0].shape, pair.flow, estimate.shape)
    return Case(pair.name, read, estimate, truth, int(np.count_nonzero(truth.widest[1] & ~known)))


def score(
    predict: Predictor | StoredEstimates,
    dataset: Dataset,
    indices: Iterable[int],
    baseline: Predictor | None = None,
) -> Scores:
    """A `baseline` is scored on the same pairs."""
    pairs: list[PairTallies] = []
    has_warned = False
    for index in indices:
        case = load_case(predict, dataset, index, wants_frames=bool(baseline))
        pairs.append(tally_case(case, dataset.name, baseline))
        if case.unknown_pixels and not has_warned:
            has_warned = True
            remedy = (
                "are filled from their neighbours" if dataset.name.startswith("kitti") else "count as zero"
            )
            log.warning(
                "the estimate for %s has unknown or non-finite pixels; all such %s", case.name, remedy
            )
    return sum_up(pairs, dataset.name, has_baseline=bool(baseline))


def tally_case(case: Case, benchmark: str, baseline: Predictor | None = None) -> PairTallies:
    metrics = metrics_for(benchmark)
    return PairTallies(
        case.name,
        _tallies(metrics, case.estimate, case.truth),
        _tallies(metrics, np.zeros_like(case.estimate), case.truth),
        _tallies(metrics, baseline(*case.frames), case.truth) if baseline and case.frames else {},
        case.unknown_pixels,
    )


def sum_up(pairs: Sequence[PairTallies], benchmark: str, has_baseline: bool = False) -> Scores:
    metrics = metrics_for(benchmark)

    def averages(tallies: list[dict[str, Tally]]) -> Figures:
        return {m.name: m.average([one[m.name] for one in tallies if m.name in one]) for m in metrics}

    return Scores(
        averages([pair.estimate for pair in pairs]),
        averages([pair.zero_flow for pair in pairs]),
        {pair.name: averages([pair.estimate]) for pair in pairs},
        averages([pair.baseline for pair in pairs]) if has_baseline else None,
        {m.name: sum(m.name in pair.zero_flow for pair in pairs) for m in metrics},
        {m.name: m.unit for m in metrics},
        sum(pair.unknown_pixels for pair in pairs),
    )


def _tallies(metrics: list[Metric], estimate: Flow, truth: Truth) -> dict[str, Tally]:
    """Of the metrics whose files the pair has."""
    found: dict[Metric, Tally | None] = {}
    for is_non_occluded, part in ((False, truth.everywhere), (True, truth.non_occluded)):
        if part:
            errors = Errors(estimate, *part, truth.marked)
            found |= {m: m.tally_errors(errors) for m in metrics if m.non_occluded == is_non_occluded}
    return {metric.name: tally for metric, tally in found.items() if tally}
