"""Load a network from a checkpoint."""

import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowtrain.errors import FlowtrainError, require
from flowtrain.models.base import FlowNetwork, ModelConfig
from flowtrain.models.building import as_part, build_model, config_of, name_of
from flowtrain.models.checkpoint_files import check_fit, read_checkpoint
from flowtrain.models.far.network import FarConfig
from flowtrain.models.ports import import_port
from flowtrain.models.pwcnet import PWCNetConfig
from flowtrain.models.recurrent import RecurrentConfig
from flowtrain.models.small import SmallConfig
from flowtrain.paths import PACKAGE_DIR, user_path
from flowtrain.targets import TARGET, Part
from flowtrain.trust import refuse_unasked_code
from flowtrain.version import __version__

CHECKPOINT_FORMAT_VERSION = 1
DEFAULT_WEIGHTS = "flowtrain-base"
SHIPPED = {name: PACKAGE_DIR / "weights" / f"{name}.pt" for name in (DEFAULT_WEIGHTS, "pwcnet-small")}
MODEL_CONFIGS = (PWCNetConfig, SmallConfig, RecurrentConfig, FarConfig)
log = logging.getLogger(__name__)


def model_entries(model: nn.Module, config: ModelConfig | Part | None = None) -> dict[str, Any]:
    """The part of a checkpoint that `load_model` reads."""
    config = config or config_of(model)
    assert config is not None, "the network was not made by build_model"
    return {
        "format_version": CHECKPOINT_FORMAT_VERSION,
        "flowtrain_version": __version__,
        "model_config": config if isinstance(config, dict) else asdict(config),
        "model": model.state_dict(),
    }


def load_model(
    path_or_name: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    backend: str = "auto",
    *,
    trust_code: bool = False,
) -> Any:
    """Loads a checkpoint, a run directory, a public port's file or shipped weights, in evaluation mode.

    The shipped weights are named "flowtrain-base" and "pwcnet-small".
    A checkpoint of a user's own network names its class. That is imported only with `trust_code=True`.
    """
    return load_stored(path_or_name, device, backend, trust_code, "trust_code=True")


def load_stored(
    path_or_name: str | os.PathLike[str],
    device: str | torch.device,
    backend: str,
    trust_code: bool,
    flag: str = "trust_code=true",
) -> nn.Module:
    """`flag` is how the caller's user would allow the checkpoint's code."""
    path = weights_file(path_or_name)
    config, weights = read_model(path)
    if trust_code is not True and isinstance(config, dict):
        refuse_unasked_code(path, {"model": config}, {}, flag)
    # The weights are about to be replaced, so the caller's random state should not move.
    with torch.random.fork_rng(devices=[]):
        model = build_model(config, backend)
    _fill(model, path, weights)
    model.to(device)
    model.eval()  # not chained, since a user's own `train` often returns nothing
    return model


def load_weights(model: nn.Module, path_or_name: str) -> None:
    """Put a checkpoint's weights into a network that the user has chosen. This imports no code."""
    path = weights_file(path_or_name)
    stored, weights = read_model(path)
    chosen, changes = config_of(model), []
    if isinstance(model, FlowNetwork) and isinstance(stored, ModelConfig):
        for key, value in vars(stored).items():
            now = getattr(model.config, key, None)
            require(now == value, f"model.{key}", f"{value!r}, as in {path_or_name}", now)
    elif chosen is not None and (before := as_part(stored)) != (after := as_part(chosen)):
        changed = [key for key in before | after if before.get(key) != after.get(key)]
        changes = [f"model.{key}={after.get(key)!r} (it has {before.get(key)!r})" for key in changed]
    _fill(model, path, weights)
    if changes:  # only now, since weights that do not fit have an error of their own
        log.warning("the network differs from the one in %s: %s", path_or_name, ", ".join(changes))


def read_model(path: Path) -> tuple[ModelConfig | Part, dict[str, Any]]:
    """A file's network config and weights. This imports no code."""
    checkpoint = read_checkpoint(path)
    if not (isinstance(checkpoint, dict) and "format_version" in checkpoint):
        with torch.random.fork_rng(devices=[]):
            port = import_port(path, checkpoint, "auto")
        return port.config, port.state_dict()
    refuse_newer_checkpoint(path, checkpoint)
    if not all(isinstance(checkpoint.get(key), dict) for key in ("model", "model_config")):
        raise FlowtrainError(
            f"{path}: not a flowtrain checkpoint; expected the keys format_version, model and model_config"
        )
    return _model_config(path, checkpoint["model_config"]), checkpoint["model"]


def weights_file(path_or_name: str | os.PathLike[str]) -> Path:
    path = user_path(path_or_name)
    is_run = (path / "run.json").exists()
    if path.is_dir():
        path = path / "last.pt" if (path / "last.pt").exists() else path / "checkpoints" / "last.pt"
    if isinstance(path_or_name, str) and path_or_name in SHIPPED and not (is_run or path.exists()):
        return SHIPPED[path_or_name]
    if path_or_name in [kind.name for kind in MODEL_CONFIGS] and not path.exists():
        raise FlowtrainError(
            f"{path_or_name}: names a network, not its weights; "
            f"those that come with flowtrain are {' and '.join(SHIPPED)}"
        )
    return path


def describe_weights(path_or_name: str) -> str:
    path = weights_file(path_or_name)
    return f"{path.stem} (shipped with flowtrain)" if path in SHIPPED.values() else str(path)


def stored_config(path_or_name: str) -> dict[str, Any]:
    """The config of the run that trained these weights. It is empty for another project's weights."""
    checkpoint = read_checkpoint(weights_file(path_or_name))
    config = checkpoint.get("config") if "format_version" in checkpoint else None
    return config if isinstance(config, dict) else {}


def refuse_newer_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    version = checkpoint.get("format_version")
    if isinstance(version, int) and version > CHECKPOINT_FORMAT_VERSION:
        raise FlowtrainError(
            f"{path}: has checkpoint format {version}, and flowtrain {__version__} reads up to "
            f"{CHECKPOINT_FORMAT_VERSION}; upgrade flowtrain"
        )


def _fill(model: nn.Module, path: Path, weights: dict[str, Any]) -> None:
    check_fit(path, name_of(model), model.state_dict(), weights)
    model.load_state_dict(weights)


def _model_config(path: Path, stored: dict[str, Any]) -> ModelConfig | Part:
    if TARGET in stored:
        return stored
    for kind in MODEL_CONFIGS:
        if kind.name == stored.get("name"):
            try:
                return kind(**stored)
            except (TypeError, FlowtrainError) as error:
                raise FlowtrainError(f"{path}: its model_config is not understood: {error}") from error
    raise FlowtrainError(
        f"{path}: holds the model {stored.get('name')!r}, which this flowtrain does not have"
    )
