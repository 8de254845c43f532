"""`flowtrain train`"""

import io
import shlex
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import run_job
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from flowtrain.cli.configuration import parse_arguments
from flowtrain.cli.main import exit_code
from flowtrain.cli.sweep import sweep
from flowtrain.config.hydra_node import as_current, set_output_dir
from flowtrain.config.loader import Loader
from flowtrain.config.mistakes import explaining_hydra_errors
from flowtrain.config.quoting import as_argument
from flowtrain.data.config import FOLDER_KEYS, DataConfig, GeneratorConfig
from flowtrain.data.io.folders import Folder
from flowtrain.data.io.sequences import frames_of
from flowtrain.dotted_keys import as_typed, flatten
from flowtrain.errors import FlowtrainError
from flowtrain.models.checkpoint_files import read_checkpoint
from flowtrain.paths import user_path
from flowtrain.targets import FOOTAGE, TARGET
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.launch import rank_from_environment
from flowtrain.training.run import train
from flowtrain.trust import named_code

_ABOUT = """Train a network. With no arguments: a small one on generated frames, with no download.

examples:
  flowtrain train
  flowtrain train experiment=chairs data.root=FlyingChairs_release
  flowtrain train run_dir=runs/short seed=1 train.steps=40 train.steps_per_epoch=10
  flowtrain train checkpoint=pwcnet-small data=folder data.root=my_pairs
  flowtrain train experiment=unlabelled data=frames data.root=clip.mp4
  flowtrain train resume=runs/short
  flowtrain train -m optimizer.lr=1e-3,1e-4
  torchrun --nproc-per-node 2 -m flowtrain train"""
_GENERATOR_KEYS = ("scenes", "max_motion", "val_size", "val_pairs")  # those that decide the validation pairs


def main(arguments: Sequence[str]) -> int:
    loader, options = parse_arguments("train", RunConfig, arguments, _ABOUT)
    if options.multirun or "hydra.mode=MULTIRUN" in options.overrides:
        return sweep(loader, options.overrides)
    config = loader.load_configuration(loader.name, options.overrides, RunMode.RUN)
    if config.hydra.mode == RunMode.MULTIRUN:  # a file asks for it
        return sweep(loader, options.overrides)
    # This is `Hydra.run`, for a config that is composed already.
    with explaining_hydra_errors(), as_current(config):
        config.hydra.mode, callbacks = RunMode.RUN, Callbacks(config)
    callbacks.callbacks.insert(0, _RunDirectory())
    callbacks.on_run_start(config=config, config_name=loader.name)
    context = HydraContext(loader, callbacks)
    job = run_job(partial(_run, loader), config, "hydra.run.dir", None, context)
    callbacks.on_run_end(config=config, config_name=loader.name, job_return=job)
    with redirect_stderr(io.StringIO()):  # Hydra prints a line of its own before it raises the job's error
        return job.return_value


class _RunDirectory(Callback):
    def on_job_start(self, config: DictConfig, **_: Any) -> None:
        """Hydra has just set its `output_dir` to the current folder."""
        set_output_dir(config)
        HydraConfig.instance().set_config(config)


def _run(loader: Loader[RunConfig], composed: DictConfig) -> int:
    config = loader.fill(composed)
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
        print(f"finished. {_next_step(config, checkpoint)}")
    return 0


def _next_step(config: RunConfig, last: Path) -> str:
    trust = ["trust_code=true"] if named_code({"model": config.model}) else []
    if isinstance(data := config.data, dict) and data[TARGET] == FOOTAGE:
        weights = best if (best := last.with_name("best.pt")).exists() else last
        note = "" if read_checkpoint(weights)["step"] else "No epoch beat the start, which best.pt holds. "
        root = user_path(str(data["root"]))
        footage = str(root) if root.is_file() or len(frames_of(Folder(root))) > 1 else "VIDEO_OR_FOLDER"
        return f"{note}To use it: flowtrain predict {shlex.join([footage, f'checkpoint={weights}', *trust])}"
    keys = shlex.join([f"checkpoint={last}", *trust, *_data_keys(config)])
    return f"To score it: flowtrain evaluate {keys}"


def _data_keys(config: RunConfig) -> list[str]:
    """The keys that make `evaluate` score the data set that the run validated on."""
    data = config.data
    if not isinstance(data, DataConfig):
        if config.validation.data is None:
            return [f"+data.{key}={as_argument(value)}" for key, value in flatten(data)]
        data = DataConfig()
    name, root = config.validation.data or data.name, config.validation.root or data.root
    if name == "synthetic":
        return _changed("data.generator", data.generator, GeneratorConfig(), _GENERATOR_KEYS)
    if name == "mixture" or root is None:
        return []
    folder_keys = _changed("data", data, DataConfig(), FOLDER_KEYS) if name == "folder" else []
    return [f"data={name}", f"data.root={root}", *folder_keys]


def _changed(section: str, config: object, defaults: object, keys: Iterable[str]) -> list[str]:
    changed = (key for key in keys if getattr(config, key) != getattr(defaults, key))
    return [f"{section}.{key}={as_typed(getattr(config, key))}" for key in changed]
