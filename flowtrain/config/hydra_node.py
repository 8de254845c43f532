"""Keep the config's `hydra` section true to the run's directory and to the arguments as typed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf, read_write
from omegaconf.errors import InterpolationResolutionError

from flowtrain.errors import FlowtrainError
from flowtrain.paths import user_path
from flowtrain.targets import escaped
from flowtrain.training.checkpointing.resuming import run_named_by


def take_run_dir(config: DictConfig, is_typed: bool) -> None:
    """Hydra would make hydra.run.dir too early: a run makes its directory on rank 0, after its checks."""
    if config.hydra.job.chdir:
        raise FlowtrainError("hydra.job.chdir must be false: paths are relative to the current folder")
    run: Any = OmegaConf.to_container(config.hydra.run)
    if "run_dir" in config and run["dir"] != ".":
        config.hydra.run.dir = "."
        if not is_typed:
            config.run_dir = run["dir"]


def set_output_dir(config: DictConfig) -> None:
    """Make ${hydra:runtime.output_dir} the run's directory, or an error if that has no name yet."""
    OmegaConf.register_new_resolver("unnamed_run_dir", _refuse, replace=True)
    with read_write(config.hydra):
        runtime = config.hydra.runtime
        runtime.output_dir = "${unnamed_run_dir:}"
        if config.hydra.mode == RunMode.MULTIRUN:
            runtime.output_dir = "${hydra.sweep.dir}/${hydra.sweep.subdir}"  # until the launcher sets it
        elif config.get("resume") not in (None, "auto"):
            runtime.output_dir = escaped(str(run_named_by(str(config.resume)).absolute()))
        elif config.get("run_dir") is not None:
            runtime.output_dir = escaped(str(user_path(str(config.run_dir)).absolute()))


def _refuse() -> None:
    raise InterpolationResolutionError("output_dir is known only to a train command that has run_dir=DIR")


@contextmanager
def as_current(config: DictConfig) -> Iterator[None]:
    """Let ${hydra:...} be resolved before the job has begun. A job's own config has no `hydra` section."""
    current = HydraConfig.instance()
    before = current.cfg
    try:
        if "hydra" in config:
            current.cfg = config  # type: ignore[assignment]
            config.hydra.job.num = 0  # until a launcher sets it
            set_output_dir(config)
        yield
        if "hydra" in config and not (config.get("run_dir") or config.get("resume")):
            config.hydra.runtime.output_dir = MISSING  # so that `--cfg hydra --resolve` can print it
    finally:
        current.cfg = before


def describe_arguments(config: DictConfig, arguments: Sequence[str]) -> None:
    """Sweepers and ${hydra.job.override_dirname} read the arguments from here, and want them as typed."""
    hydra = config.hydra
    own = [one for one in arguments if one.lstrip("+~").startswith(("hydra.", "hydra/"))]
    hydra.overrides.hydra = own
    hydra.overrides.task = task = [one for one in arguments if one not in own]
    style = hydra.job.config.override_dirname
    named = sorted(one for one in task if one.partition("=")[0].lstrip("+") not in style.exclude_keys)
    hydra.job.override_dirname = style.item_sep.join(named).replace("=", style.kv_sep)
