"""`flowtrain evaluate`"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from flowtrain.atomic import check_writable
from flowtrain.cli.checkpoints import CheckpointConfig, open_model, several_checkpoints
from flowtrain.cli.configuration import parse_config
from flowtrain.data.checks.plausibility import require_fitting_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import Dataset, checks_flow, open_datasets
from flowtrain.data.dis import dis_flow
from flowtrain.data.layouts.pair_files import PairFiles
from flowtrain.errors import FlowtrainError, require, require_choice
from flowtrain.evaluation import report
from flowtrain.evaluation.estimates import Predictor, StoredEstimates
from flowtrain.evaluation.runner import Scores, score
from flowtrain.models import calling
from flowtrain.outputs import claim_report
from flowtrain.paths import user_path
from flowtrain.targets import Part
from flowtrain.training.memory import IN_INFERENCE, explaining_memory_errors

_ABOUT = """Score checkpoints, another tool's predictions or OpenCV's DIS, as each benchmark defines it.

examples:
  flowtrain evaluate checkpoint=flowtrain-base data=sintel_final data.root=Sintel output=scores.json
  flowtrain evaluate checkpoint=last.pt data=sintel,kitti2015 data.root=datasets baseline=dis pictures=worst
  flowtrain evaluate checkpoint=runs/a,runs/b,flowtrain-base data=middlebury data.root=Middlebury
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


class _Contender(NamedTuple):
    label: str  # of its column
    predict: Predictor | None = None  # None for stored predictions
    checkpoint: str | None = None
    backend: str | None = None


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
    contenders = _open_contenders(config)
    if config.pictures is not None:
        check_writable(user_path(config.pictures) / "picture.png")

    is_mixture = isinstance(config.data, DataConfig) and config.data.name == "mixture"
    baseline = dis_flow if config.baseline == "dis" and contenders[0].predict is not dis_flow else None
    scores: dict[str, dict[str, Scores]] = {}
    results: dict[str, dict[str, report.Result]] = {one.label: {} for one in contenders}
    for dataset, stored in benchmarks:
        print(f"data: {dataset.describe()}")
        by_label = scores[dataset.name] = {}
        for label, predict, checkpoint, backend in contenders:
            source = stored or predict
            assert source is not None
            if by_label:  # DIS has run beside the first.
                own = replace(score(source, dataset), baseline=by_label[contenders[0].label].baseline)
            else:
                own = score(source, dataset, baseline)
            by_label[label] = own
            if len(contenders) == 1:
                print(report.table({dataset.name: by_label}))
            context = {
                "root": str(dataset.root) if dataset.root else None,
                "checkpoint": checkpoint,
                "predictions": config.predictions,
                "backend": backend,
            }
            results[label][dataset.name] = report.result(own, dataset, context)
            if config.output is not None:  # Write after each, so that a bad file in the next loses nothing.
                report.write_results(user_path(config.output), results, is_mixture)
            if config.pictures is not None:
                folder = user_path(config.pictures) / (
                    label.replace("/", "_").lstrip(".") if len(contenders) > 1 else ""
                )
                drawn = report.draw_worst(source, dataset, own, config.worst, folder)
                print(f"drew the {len(drawn)} worst in {folder}")
    if len(contenders) > 1:
        print(report.table(scores))
    if config.output is not None:
        print(f"wrote {config.output}")
    return 0


def _open_contenders(config: EvaluateConfig) -> list[_Contender]:
    if config.checkpoint is None:
        return [_Contender("DIS", dis_flow) if config.predictions is None else _Contender("predictions")]
    checkpoints, contenders = several_checkpoints(config.checkpoint), []
    for label, checkpoint in checkpoints.items():
        model, backend = open_model(replace(config, checkpoint=checkpoint), "evaluate")
        label = label if len(checkpoints) > 1 else "model"
        contenders.append(_Contender(label, calling.Predictor(model), checkpoint, backend))
    return contenders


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
