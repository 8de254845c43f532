"""`flowtrain evaluate`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flowtrain.atomic import check_writable
from flowtrain.cli.checkpoints import CheckpointConfig, open_model
from flowtrain.cli.configuration import parse_config
from flowtrain.data.checks.plausibility import require_fitting_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import Dataset, checks_flow, open_datasets
from flowtrain.data.dis import dis_flow
from flowtrain.data.layouts.pair_files import PairFiles
from flowtrain.errors import FlowtrainError, require, require_choice
from flowtrain.evaluation import report
from flowtrain.evaluation.estimates import Predictor, StoredEstimates
from flowtrain.evaluation.runner import score
from flowtrain.models import calling
from flowtrain.outputs import claim_report
from flowtrain.paths import user_path
from flowtrain.targets import Part
from flowtrain.training.memory import IN_INFERENCE, explaining_memory_errors

_ABOUT = """Score a checkpoint, another tool's predictions or OpenCV's DIS, as each benchmark defines it.

examples:
  flowtrain evaluate checkpoint=flowtrain-base data=sintel_final data.root=Sintel output=scores.json
  flowtrain evaluate checkpoint=last.pt data=sintel,kitti2015 data.root=datasets baseline=dis pictures=worst
  flowtrain evaluate predictions=DIR data=kitti2012 data.root=KITTI2012"""


@dataclass
class EvaluateConfig(CheckpointConfig):
    data: DataConfig | Part = field(default_factory=DataConfig)
    output: str | None = None  # a JSON file
    predictions: str | None = None  # a folder
    baseline: str = "none"
    pictures: str | None = None  # a folder
    worst: int = 8  # pairs to draw, of each data set

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.data, DataConfig):
            self.data.refuse_unused_keys()
        require_choice("baseline", self.baseline, ("none", "dis"))
        require(self.worst > 0, "worst", "1 or more", self.worst)
        if self.checkpoint is not None and self.predictions is not None:
            raise FlowtrainError("give checkpoint= or predictions=, not both")


@explaining_memory_errors(IN_INFERENCE)
def main(arguments: Sequence[str]) -> int:
    config = parse_config("evaluate", EvaluateConfig, arguments, _ABOUT)
    if config.checkpoint is None and config.predictions is None and config.baseline == "none":
        raise FlowtrainError(
            "evaluate needs checkpoint=FILE, predictions=DIR or baseline=dis; "
            "checkpoint=flowtrain-base comes with flowtrain"
        )
    if config.output is not None:
        claim_report(user_path(config.output), "output=", report.is_a_report)
    # Check all inputs and outputs before the first pair is scored.
    benchmarks = _open_benchmarks(config)
    predict: Predictor = dis_flow
    label, backend = "DIS" if config.predictions is None else "predictions", None
    if config.checkpoint is not None:
        model, backend = open_model(config, "evaluate")
        predict, label = calling.Predictor(model), "model"
    baseline = dis_flow if config.baseline == "dis" and label != "DIS" else None
    if config.pictures is not None:
        check_writable(user_path(config.pictures) / "picture.png")

    is_mixture = isinstance(config.data, DataConfig) and config.data.name == "mixture"
    results: dict[str, report.Result] = {}
    for dataset, stored in benchmarks:
        print(f"data: {dataset.describe()}")
        source = stored or predict
        scores = score(source, dataset, baseline)
        print(report.table(scores, dataset.name, label))
        context = {
            "root": str(dataset.root) if dataset.root else None,
            "checkpoint": config.checkpoint,
            "predictions": config.predictions,
            "backend": backend,
        }
        results[dataset.name] = report.result(scores, dataset, context)
        if config.output is not None:  # Write after each set, so that a bad file in the next loses nothing.
            report.write_results(user_path(config.output), results, is_mixture)
        if config.pictures is not None:
            drawn = report.draw_worst(source, dataset, scores, config.worst, user_path(config.pictures))
            print(f"drew the {len(drawn)} worst in {config.pictures}")
    if config.output is not None:
        print(f"wrote {config.output}")
    return 0


def _open_benchmarks(config: EvaluateConfig) -> list[tuple[Dataset, StoredEstimates | None]]:
    def find_missing(pair: PairFiles) -> list[Path]:
        needs_frames = config.predictions is None or config.baseline != "none"
        return (pair.missing_frames() if needs_frames else []) + pair.missing_truth()

    datasets = open_datasets(config.data, "val", find_missing)
    for dataset in datasets if checks_flow(config.data) else ():
        require_fitting_flow(dataset)
    if config.predictions is None:
        return [(dataset, None) for dataset in datasets]
    folders = [StoredEstimates(user_path(config.predictions), one, len(datasets) > 1) for one in datasets]
    return [(stored.narrow(dataset), stored) for dataset, stored in zip(datasets, folders, strict=True)]
