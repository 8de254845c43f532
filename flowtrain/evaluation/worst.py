"""Pictures of the pairs with the largest errors."""

from pathlib import Path

from flowtrain.atomic import write_bytes
from flowtrain.data.datasets import Dataset
from flowtrain.evaluation.estimates import Predictor, StoredEstimates
from flowtrain.evaluation.pictures import error_sheet, png_of
from flowtrain.evaluation.runner import Scores, load_case


def draw_worst(
    source: Predictor | StoredEstimates, dataset: Dataset, scores: Scores, count: int, folder: Path
) -> list[Path]:
    """`scores` are of all the pairs. The few are estimated again, so that scoring need keep none."""
    errors = [_mean_error(figures) for figures in scores.per_pair.values()]
    paths = []
    for rank, index in enumerate(sorted(range(len(errors)), key=lambda n: -errors[n])[:count], 1):
        case = load_case(source, dataset, index, wants_frames=True)
        sheet = error_sheet(case.sample(), case.estimate, f"{case.name}: EPE {errors[index]:.2f}")
        paths.append(folder / f"{dataset.name}_worst_{rank:02d}_{case.name.replace('/', '_')}.png")
        write_bytes(paths[-1], png_of(sheet))
    for earlier in set(folder.glob(f"{dataset.name}_worst_[0-9][0-9]*.png")) - set(paths):
        earlier.unlink(missing_ok=True)  # or two pictures would claim one rank
    return paths


def _mean_error(figures: dict[str, float | None]) -> float:
    """A KITTI pair may have flow_noc alone."""
    return next((value for name in ("epe", "avg_noc", "epe_noc") if (value := figures.get(name))), 0.0)
