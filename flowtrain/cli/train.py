"""`flowtrain train`"""

import shlex
from collections.abc import Sequence

from flowtrain.cli.configuration import parse_config
from flowtrain.cli.main import exit_code
from flowtrain.cli.resuming import compose_run
from flowtrain.errors import FlowtrainError
from flowtrain.training.config import RunConfig
from flowtrain.training.ranks import is_shared, own_rank
from flowtrain.training.run import train

_ABOUT = """Train a network. With no arguments: a small one on generated frames, with no download.

examples:
  flowtrain train
  flowtrain train experiment=chairs data.root=FlyingChairs_release
  flowtrain train run_dir=runs/short seed=1 train.steps=40 train.steps_per_epoch=10
  flowtrain train resume=runs/short
  torchrun --nproc-per-node 2 -m flowtrain train"""


def main(arguments: Sequence[str]) -> int:
    config = parse_config("train", RunConfig, arguments, _ABOUT, compose_run)
    try:
        checkpoint = train(config) / "checkpoints" / "last.pt"
    except FlowtrainError as error:
        if own_rank() and is_shared(error):
            return exit_code(error)  # rank 0 reports it
        if own_rank():
            error.args = (f"rank {own_rank()}: {error}",)
        raise
    if not own_rank():
        print(f"finished. To score it: flowtrain evaluate checkpoint={shlex.quote(str(checkpoint))}")
    return 0
