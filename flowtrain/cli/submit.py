"""`flowtrain submit`"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from flowtrain.cli.checkpoints import CheckpointConfig, open_model
from flowtrain.cli.configuration import parse_config
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_test_set
from flowtrain.evaluation.submission import Submission
from flowtrain.models.calling import Predictor
from flowtrain.paths import user_path
from flowtrain.training.memory import IN_INFERENCE, explaining_memory_errors

_ABOUT = """Write a checkpoint's flow for a benchmark's test set, as its server wants it. Nothing is uploaded.

example:
  flowtrain submit checkpoint=last.pt data=sintel,kitti2015 data.root=datasets output=submission"""
log = logging.getLogger(__name__)


@dataclass
class SubmitConfig(CheckpointConfig):
    data: DataConfig = field(default_factory=DataConfig)
    output: str = "submission"  # a folder
    overwrite: bool = False


@explaining_memory_errors(IN_INFERENCE)
def main(arguments: Sequence[str]) -> int:
    config = parse_config("submit", SubmitConfig, arguments, _ABOUT)
    datasets = [open_test_set(member.config, member.root_key) for member in config.data.members()]
    submissions = [Submission(dataset, user_path(config.output)) for dataset in datasets]
    model, _ = open_model(config, "submit")
    for submission in submissions:
        submission.check_free(config.overwrite)
    for submission in submissions:
        dataset = submission.dataset
        print(f"data: {dataset.describe()}")
        if dataset.is_partial:
            log.warning("%s lacks test pairs, and its server takes only the whole set", dataset.name)
        submission.write(Predictor(model))
    for folder, step in {one.folder: one.next_step() for one in submissions}.items():
        print(f"wrote {folder}; {step}")
    return 0
