"""`flowtrain train`"""

import shlex
from collections.abc import Sequence

from flowtrain.cli.configuration import parse_config
from flowtrain.cli.main import exit_code
from flowtrain.cli.resuming import compose_run
from flowtrain.data.config import FOLDER_KEYS, DataConfig
from flowtrain.errors import FlowtrainError
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.launch import rank_from_environment
from flowtrain.training.run import train

_ABOUT = """Train a network. With no arguments: a small one on generated frames, with no download.

examples:
  flowtrain train
  flowtrain train experiment=chairs data.root=FlyingChairs_release
  flowtrain train run_dir=runs/short seed=1 train.steps=40 train.steps_per_epoch=10
  flowtrain train checkpoint=pwcnet-small data=folder data.root=my_pairs
  flowtrain train resume=runs/short
  torchrun --nproc-per-node 2 -m flowtrain train"""


def main(arguments: Sequence[str]) -> int:
    config = parse_config("train", RunConfig, arguments, _ABOUT, compose_run)
    rank = rank_from_environment()
    try:
        checkpoint = train(config) / "checkpoints" / "last.pt"
    except FlowtrainError as error:
        if rank and error.on_all_ranks:
            return exit_code(error)  # rank 0 reports it
        if rank:
            error.args = (f"rank {rank}: {error}",)
        raise
    if not rank:
        keys = shlex.join([f"checkpoint={checkpoint}", *_data_keys(config)])
        print(f"finished. To score it: flowtrain evaluate {keys}")
    return 0


def _data_keys(config: RunConfig) -> list[str]:
    """The keys that name the data set that the run validated on, if that is one data set on disk."""
    data, plain = config.data, DataConfig()
    name, root = config.validation.data or data.name, config.validation.root or data.root
    if name in ("synthetic", "mixture") or root is None:
        return []
    own = {key: getattr(data, key) for key in FOLDER_KEYS if getattr(data, key) != getattr(plain, key)}
    keys = [f"data.{key}={value}" for key, value in own.items() if name == "folder"]
    return [f"data={name}", f"data.root={root}", *keys]
