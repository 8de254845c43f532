"""An evaluation's result, as a table and as JSON."""

import json
from pathlib import Path
from typing import Any

from flowtrain.atomic import write_bytes
from flowtrain.columns import align
from flowtrain.data.datasets import Dataset
from flowtrain.evaluation.runner import Scores
from flowtrain.outputs import json_with

FORMAT_VERSION = 1
Result = dict[str, Any]
is_a_report = json_with(("metrics", "per_pair"), ("metrics", "benchmarks"))


def table(scores: Scores, label: str) -> str:
    baseline = {"DIS": scores.baseline} if scores.baseline else {}
    shown = {label: scores.metrics, **baseline, "zero flow": scores.zero_flow}
    rows, pairs = [["metric", *shown, ""]], len(scores.per_pair)
    for name in scores.metrics:
        scored = scores.pairs_by_metric[name]
        note = f"(on {scored} of these {pairs} pairs)" if 0 < scored < pairs else ""
        figures = [_figure(column[name]).rjust(11) for column in shown.values()]
        rows.append([f"{name} ({scores.units[name]})", *figures, note])
    return "\n".join(align(rows, f"<{'>' * len(shown)}<"))


def result(scores: Scores, dataset: Dataset, context: dict[str, str | None]) -> Result:
    is_short = any(0 < count < len(scores.per_pair) for count in scores.pairs_by_metric.values())
    return {
        "format_version": FORMAT_VERSION,
        "metrics": scores.metrics,
        "zero_flow": scores.zero_flow,
        "dis": scores.baseline,
        "data": dataset.name,
        "split": dataset.split,
        "pairs": len(scores.per_pair),
        "official_pairs": dataset.official_pairs,
        "partial": dataset.is_partial or is_short,
        "pairs_by_metric": scores.pairs_by_metric,
        "unknown_pixels": scores.unknown_pixels,
        **context,
        "per_pair": scores.per_pair,
    }


def write_results(path: Path, results: dict[str, Result], is_one: bool) -> None:
    """`results` are by data set. If there `is_one` by design, it is the whole file."""
    metrics = {
        f"{data}/{name}": value for data, one in results.items() for name, value in one["metrics"].items()
    }
    several = {"format_version": FORMAT_VERSION, "metrics": metrics, "benchmarks": results}
    content = next(iter(results.values())) if is_one else several
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode())


def _figure(value: float | None) -> str:
    return "unavailable" if value is None else f"{value:.3f}"
