"""`flowtrain train`"""

import os
import shlex
from collections.abc import Sequence

from flowtrain.cli.configuration import parse_config
from flowtrain.errors import FlowtrainError
from flowtrain.training.config import RunConfig
from flowtrain.training.run import train

_ABOUT = """Train a network. With no arguments: a small one on generated frames, with no download.

examples:
  flowtrain train
  flowtrain train experiment=chairs data.root=FlyingChairs_release
  flowtrain train run_dir=runs/short seed=1 train.steps=40 train.steps_per_epoch=10"""


def main(arguments: Sequence[str]) -> int:
    config = parse_config("train", RunConfig, arguments, _ABOUT)
    if os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ:
        raise FlowtrainError("training runs in one process; under torchrun each rank would train on its own")
    checkpoint = train(config) / "checkpoints" / "last.pt"
    print(f"finished. To score it: flowtrain evaluate checkpoint={shlex.quote(str(checkpoint))}")
    return 0
