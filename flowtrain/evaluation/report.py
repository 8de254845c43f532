"""Report an evaluation: as a table, as JSON, and as pictures of the worst pairs."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowtrain.atomic import write_bytes
from flowtrain.columns import align
from flowtrain.data.datasets import Dataset
from flowtrain.data.io.images import write_png
from flowtrain.evaluation.estimates import Predictor, StoredEstimates
from flowtrain.evaluation.metrics import metrics_for
from flowtrain.evaluation.pictures import error_sheet
from flowtrain.evaluation.runner import Scores, estimate_pair
from flowtrain.outputs import json_with

FORMAT_VERSION = 1
Result = dict[str, Any]
is_a_report = json_with(("metrics", "per_pair"), ("metrics", "benchmarks"), ("metrics", "checkpoints"))


def table(scores: Mapping[str, Mapping[str, Scores]]) -> str:
    """`scores` are by data set, and then by the label of the estimate's column."""
    rows: list[list[str]] = []
    for benchmark, by_label in scores.items():
        first = next(iter(by_label.values()))
        columns = [(label, one.metrics) for label, one in by_label.items()]
        columns += [*([("DIS", first.baseline)] if first.baseline else []), ("zero flow", first.zero_flow)]
        rows = rows or [["metric", *(label for label, _ in columns), ""]]
        prefix, pairs = f"{benchmark} " if len(scores) > 1 else "", len(first.per_pair)
        for metric in metrics_for(benchmark):
            scored = first.pairs_by_metric[metric.name]
            note = f"(on {scored} of these {pairs} pairs)" if 0 < scored < pairs else ""
            values = [figures[metric.name] for _, figures in columns]
            cells = ["unavailable" if value is None else f"{value:11.3f}" for value in values]
            rows.append([f"{prefix}{metric.name} ({metric.unit})", *cells, note])
    return "\n".join(align(rows, f"<{'>' * (len(rows[0]) - 2)}<"))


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


def write_results(path: Path, results: Mapping[str, dict[str, Result]], is_mixture: bool) -> None:
    """`results` are by label, and then by data set. Where there is only one of either, it needs no level."""
    reports = {
        label: _grouped("benchmarks", by_set) if is_mixture else next(iter(by_set.values()))
        for label, by_set in results.items()
        if by_set
    }
    content = _grouped("checkpoints", reports) if len(results) > 1 else next(iter(reports.values()))
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode())


def _grouped(field: str, parts: dict[str, Result]) -> Result:
    metrics = {f"{part}/{name}": value for part in parts for name, value in parts[part]["metrics"].items()}
    return {"format_version": FORMAT_VERSION, "metrics": metrics, field: parts}


def draw_worst(
    source: Predictor | StoredEstimates, dataset: Dataset, scores: Scores, count: int, folder: Path
) -> list[Path]:
    """Draw the pairs with the largest EPE. They are estimated again, so that scoring keeps no flow."""
    # A KITTI pair that has only flow_noc has no "epe".
    errors = [f["epe"] or f.get("avg_noc") or f.get("epe_noc") or 0.0 for f in scores.per_pair.values()]
    names = [f"{name.replace('/', '_')}.png" for name in scores.per_pair]
    prefix, paths = f"{dataset.name}_worst_", []
    for place, index in enumerate(sorted(range(len(errors)), key=lambda n: -errors[n])[:count], 1):
        pair = estimate_pair(source, dataset, index, wants_frames=True)
        sheet = error_sheet(pair.sample(), pair.estimate, f"{pair.name}: EPE {errors[index]:.2f}")
        paths.append(folder / f"{prefix}{place:02d}_{names[index]}")
        write_png(paths[-1], sheet)
    # Delete our earlier pictures, or two would claim one place. A copy under another name is the user's.
    for earlier in set(folder.glob(f"{prefix}*")) - set(paths):
        number, _, name = earlier.name.removeprefix(prefix).partition("_")
        if number.isdecimal() and name in names:
            earlier.unlink(missing_ok=True)
    return paths
