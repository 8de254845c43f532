"""The two ways to score a validation pair: against its ground truth, or by its frames alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from flowtrain.data.datasets import Dataset
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError
from flowtrain.evaluation.estimates import finite_flow
from flowtrain.evaluation.photometric import mean_error, photometric_errors, photometric_panels
from flowtrain.evaluation.pictures import comparison_panels
from flowtrain.evaluation.runner import PairSums, average_scores, estimate_pair, score_pair
from flowtrain.models.calling import Predictor
from flowtrain.training.distributed.ranks import on_all_ranks


@dataclass(frozen=True)
class Scored:
    name: str
    figures: Any  # what the scorer's `average` takes
    picture: Frame | None


@dataclass(frozen=True)
class ByGroundTruth:
    dataset: Dataset

    def score(self, predict: Predictor, index: int, draws: bool) -> Scored:
        pair = estimate_pair(predict, self.dataset, index, wants_frames=True)
        picture = np.hstack(comparison_panels(pair.sample(), pair.estimate)) if draws else None
        return Scored(pair.name, score_pair(pair, self.dataset.name), picture)

    def average(self, pairs: Sequence[PairSums]) -> dict[str, float]:
        scores = average_scores(pairs, self.dataset.name)
        if scores.metrics["epe"] is None:
            raise on_all_ranks(FlowtrainError(f"{self.dataset.name}: no validation pair has any valid flow"))
        every = {**scores.metrics, "zero_flow_epe": scores.zero_flow["epe"]}
        return {name: value for name, value in every.items() if value is not None}


@dataclass(frozen=True)
class ByFrames:
    dataset: Dataset

    def score(self, predict: Predictor, index: int, draws: bool) -> Scored:
        sample = self.dataset.pairs[index]
        flow = finite_flow(predict, sample.first, sample.second, sample.name)
        errors, of_zero_flow = (photometric_errors(sample, one) for one in (flow, np.zeros_like(flow)))
        picture = np.hstack(photometric_panels(sample, flow, errors)) if draws else None
        return Scored(sample.name, (mean_error(errors), mean_error(of_zero_flow)), picture)

    def average(self, pairs: Sequence[tuple[float, float]]) -> dict[str, float]:
        errors, of_zero_flow = zip(*pairs, strict=True)
        return {"photometric": fmean(errors), "zero_flow_photometric": fmean(of_zero_flow)}
