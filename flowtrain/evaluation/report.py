"""Report an evaluation: as a table, as JSON, and as pictures of the worst pairs."""

import json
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
is_a_report = json_with(("metrics", "per_pair"), ("metrics", "benchmarks"))


def table(scores: Scores, benchmark: str, label: str) -> str:
    """`label` heads the column of the estimate's scores."""
    baseline = {"DIS": scores.baseline} if scores.baseline else {}
    columns = {label: scores.metrics, **baseline, "zero flow": scores.zero_flow}
    rows, pairs = [["metric", *columns, ""]], len(scores.per_pair)
    for metric in metrics_for(benchmark):
        scored = scores.pairs_by_metric[metric.name]
        note = f"(on {scored} of these {pairs} pairs)" if 0 < scored < pairs else ""
        values = [column[metric.name] for column in columns.values()]
        cells = ["unavailable" if value is None else f"{value:11.3f}" for value in values]
        rows.append([f"{metric.name} ({metric.unit})", *cells, note])
    return "\n".join(align(rows, f"<{'>' * len(columns)}<"))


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


def write_results(path: Path, results: dict[str, Result], is_mixture: bool) -> None:
    """`results` are by data set. Unless the user named a mixture, the only result is the whole file."""
    if is_mixture:
        metrics = {f"{data}/{name}": v for data in results for name, v in results[data]["metrics"].items()}
        content = {"format_version": FORMAT_VERSION, "metrics": metrics, "benchmarks": results}
    else:
        [content] = results.values()
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode())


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
