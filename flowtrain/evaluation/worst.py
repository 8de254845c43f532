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
    start, paths = f"{dataset.name}_worst_", []
    for rank, index in enumerate(sorted(range(len(errors)), key=lambda n: -errors[n])[:count], 1):
        case = load_case(source, dataset, index, wants_frames=True)
        sheet = error_sheet(case.sample(), case.estimate, f"{case.name}: EPE {errors[index]:.2f}")
        paths.append(folder / f"{start}{rank:02d}_{_file_name(case.name)}")
        write_bytes(paths[-1], png_of(sheet))
    # Our earlier ones go, or two pictures would claim one rank. A copy under any other name is the user's.
    ours = set(map(_file_name, scores.per_pair))
    for earlier in set(folder.glob(f"{start}*")) - set(paths):
        old_rank, _, name = earlier.name.removeprefix(start).partition("_")
        if old_rank.isdecimal() and name in ours:
            earlier.unlink(missing_ok=True)
    return paths


def _file_name(pair_name: str) -> str:
    return f"{pair_name.replace('/', '_')}.png"


def _mean_error(figures: dict[str, float | None]) -> float:
    """A KITTI pair may have flow_noc alone."""
    return next((value for name in ("epe", "avg_noc", "epe_noc") if (value := figures.get(name))), 0.0)
