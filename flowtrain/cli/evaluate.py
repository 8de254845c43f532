"""`flowtrain evaluate`"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tqdm import tqdm

from flowtrain.cli.configuration import parse_config
from flowtrain.data.datasets import DataConfig, open_dataset
from flowtrain.devices import choose_device
from flowtrain.errors import FlowtrainError, require_choice
from flowtrain.evaluation import report
from flowtrain.evaluation.runner import score
from flowtrain.models.loading import load_model
from flowtrain.ops.backends import BACKENDS, prepare_backend
from flowtrain.paths import user_path

_ABOUT = """Score a checkpoint on whole frames, beside the score of predicting no motion.

example:
  flowtrain evaluate checkpoint=last.pt data=sintel_final data.root=Sintel output=scores.json"""


@dataclass
class EvaluateConfig:
    checkpoint: str | None = None
    data: DataConfig = field(default_factory=DataConfig)
    output: str | None = None  # a JSON file
    device: str = "auto"
    backend: str = "auto"

    def __post_init__(self) -> None:
        require_choice("backend", self.backend, BACKENDS)


def main(arguments: Sequence[str]) -> int:
    config = parse_config("evaluate", EvaluateConfig, arguments, _ABOUT)
    if config.checkpoint is None:
        raise FlowtrainError("evaluate needs checkpoint=FILE")
    if config.output is not None:
        report.check_replaceable(user_path(config.output))
    device = choose_device(config.device)
    dataset = open_dataset(config.data, "val")
    model = load_model(config.checkpoint, device, config.backend)
    backend = prepare_backend(config.backend, device)
    print(f"model: {model.config.name}, device: {device}, correlation backend: {backend}")
    print(f"data: {dataset.describe()}")

    with tqdm(range(len(dataset.pairs)), unit="pair", leave=False, disable=None) as indices:
        scores = score(model.predict, dataset, indices)
    print(report.table(scores))
    if config.output is not None:
        context = {"root": config.data.root, "checkpoint": config.checkpoint, "backend": backend}
        report.write_json(user_path(config.output), scores, dataset, context)
        print(f"wrote {config.output}")
    return 0
