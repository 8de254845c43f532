"""Score a predictor on whole frames, beside the score of predicting no motion."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from flowtrain.data.datasets import Dataset
from flowtrain.data.pair_files import StoredPairs
from flowtrain.data.sample import Flow, Frame, Sample
from flowtrain.errors import DivergedError
from flowtrain.evaluation.metrics import Metric, Tally, metrics_for

Predictor = Callable[[Frame, Frame], Flow]
Figures = dict[str, float | None]  # None where the ground truth for a metric is absent


@dataclass(frozen=True)
class Scores:
    metrics: Figures
    zero_flow: Figures
    per_pair: dict[str, Figures]


def score(
    predict: Predictor,
    dataset: Dataset,
    indices: Iterable[int],
    watch: Callable[[Sample, Flow], None] | None = None,
) -> Scores:
    """`watch` is shown each pair with its estimate."""
    metrics = metrics_for(dataset.name)
    of_estimates: dict[str, dict[Metric, Tally]] = {}
    of_zeros: list[dict[Metric, Tally]] = []
    for index in indices:
        sample = dataset.pairs[index]
        estimate = predict(sample.first, sample.second)
        if not np.isfinite(estimate).all():
            raise DivergedError(f"the model's flow for pair {sample.name} is not finite; it has diverged")
        if watch:
            watch(sample, estimate)
        non_occluded = None
        if isinstance(dataset.pairs, StoredPairs) and any(metric.non_occluded for metric in metrics):
            non_occluded = dataset.pairs.files[index].read_non_occluded(sample)
        truths = {m: non_occluded if m.non_occluded else (sample.flow, sample.valid) for m in metrics}
        of_estimates[sample.name] = {m: m.tally(estimate, *truth) for m, truth in truths.items() if truth}
        of_zeros.append({m: m.tally(np.zeros_like(estimate), *truth) for m, truth in truths.items() if truth})

    def averages(pairs: list[dict[Metric, Tally]]) -> Figures:
        return {m.name: m.average([tallies[m] for tallies in pairs if m in tallies]) for m in metrics}

    per_pair = {name: averages([tallies]) for name, tallies in of_estimates.items()}
    return Scores(averages(list(of_estimates.values())), averages(of_zeros), per_pair)
