"""An evaluation's result, as a table and as JSON."""

import json
from pathlib import Path

from flowtrain.atomic import write_bytes
from flowtrain.data.datasets import Dataset
from flowtrain.errors import FlowtrainError
from flowtrain.evaluation.runner import Scores

FORMAT_VERSION = 1


def table(scores: Scores) -> str:
    rows = [("metric", "model", "zero flow")]
    for name, value in scores.metrics.items():
        label = f"{name} (px)" if name == "epe" else f"{name} (%)"
        rows.append((label, _figure(value), _figure(scores.zero_flow[name])))
    return "\n".join(f"{label:<12}{model:>13}{zero:>13}" for label, model, zero in rows)


def check_replaceable(path: Path) -> None:
    """An earlier result may be replaced. A slip must not replace a checkpoint or a run's record."""
    try:
        if path.stat().st_size == 0 or "metrics" in json.loads(path.read_bytes()):
            return
    except FileNotFoundError:
        return
    except OSError as error:
        raise FlowtrainError(f"output={path}: cannot be written: {error.strerror}") from error
    except (ValueError, TypeError):
        pass
    raise FlowtrainError(f"output={path}: exists and is not an evaluation's result; choose another file")


def write_json(path: Path, scores: Scores, dataset: Dataset, context: dict[str, str | None]) -> None:
    result = {
        "format_version": FORMAT_VERSION,
        "metrics": scores.metrics,
        "zero_flow": scores.zero_flow,
        "data": dataset.name,
        "split": dataset.split,
        "pairs": len(scores.per_pair),
        "official_pairs": dataset.official_pairs,
        **context,
        "per_pair": scores.per_pair,
    }
    write_bytes(path, (json.dumps(result, indent=2) + "\n").encode())


def _figure(value: float | None) -> str:
    return "unavailable" if value is None else f"{value:.3f}"
