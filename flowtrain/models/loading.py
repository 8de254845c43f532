"""Build a network from its config, or from a checkpoint."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from flowtrain.errors import FlowtrainError
from flowtrain.models.base import FlowNetwork, ModelConfig
from flowtrain.models.checkpoint_files import check_fit, read_checkpoint
from flowtrain.models.ports import import_port
from flowtrain.models.pwcnet import PWCNet, PWCNetConfig
from flowtrain.models.recurrent import PWCNetRecurrent, RecurrentConfig
from flowtrain.models.small import PWCNetSmall, SmallConfig
from flowtrain.paths import PACKAGE_DIR, user_path
from flowtrain.version import __version__

CHECKPOINT_FORMAT_VERSION = 1
SHIPPED = "pwcnet-small"  # the weights that come with the package
SHIPPED_PATH = PACKAGE_DIR / "weights" / f"{SHIPPED}.pt"
MODEL_CONFIGS = (PWCNetConfig, SmallConfig, RecurrentConfig)


def build_model(config: ModelConfig, backend: str = "auto") -> FlowNetwork:
    if isinstance(config, RecurrentConfig):
        return PWCNetRecurrent(config, backend)
    if isinstance(config, SmallConfig):
        return PWCNetSmall(config, backend)
    assert isinstance(config, PWCNetConfig), f"no network has the config {config}"
    return PWCNet(
        config.normalize_features, backend, context=config.context, warp_tolerance=config.warp_tolerance
    )


def model_entries(model: FlowNetwork) -> dict[str, Any]:
    """The part of a checkpoint that `load_model` reads."""
    return {
        "format_version": CHECKPOINT_FORMAT_VERSION,
        "flowtrain_version": __version__,
        "model_config": asdict(model.config),
        "model": model.state_dict(),
    }


def load_model(
    path_or_name: str | os.PathLike[str], device: str | torch.device = "cpu", backend: str = "auto"
) -> FlowNetwork:
    """Loads a checkpoint, a run directory, a public port's file or "pwcnet-small", in evaluation mode."""
    path = weights_file(path_or_name)
    checkpoint = read_checkpoint(path)
    # The weights are about to be replaced, so the caller's random state should not move.
    with torch.random.fork_rng(devices=[]):
        is_ours = isinstance(checkpoint, dict) and "format_version" in checkpoint
        model = _rebuild(path, checkpoint, backend) if is_ours else import_port(path, checkpoint, backend)
    return model.to(device).eval()


def weights_file(path_or_name: str | os.PathLike[str]) -> Path:
    path = user_path(path_or_name)
    is_run = (path / "run.json").exists()
    if path.is_dir():
        path = path / "last.pt" if (path / "last.pt").exists() else path / "checkpoints" / "last.pt"
    if path_or_name == SHIPPED and not (is_run or path.exists()):
        return SHIPPED_PATH
    if path_or_name in [kind.name for kind in MODEL_CONFIGS] and not path.exists():
        raise FlowtrainError(
            f"{path_or_name}: names a network, not its weights; those that come with flowtrain are {SHIPPED}"
        )
    return path


def describe_weights(path_or_name: str) -> str:
    path = weights_file(path_or_name)
    return f"{SHIPPED} (shipped with flowtrain)" if path == SHIPPED_PATH else str(path)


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


def _rebuild(path: Path, checkpoint: dict[str, Any], backend: str) -> FlowNetwork:
    refuse_newer_checkpoint(path, checkpoint)
    if not all(isinstance(checkpoint.get(key), dict) for key in ("model", "model_config")):
        raise FlowtrainError(
            f"{path}: not a flowtrain checkpoint; expected the keys format_version, model and model_config"
        )
    model = build_model(_model_config(path, checkpoint["model_config"]), backend)
    check_fit(path, model.config.name, model.state_dict(), checkpoint["model"])
    model.load_state_dict(checkpoint["model"])
    return model


def _model_config(path: Path, stored: dict[str, Any]) -> ModelConfig:
    for kind in MODEL_CONFIGS:
        if kind.name == stored.get("name"):
            try:
                return kind(**stored)
            except (TypeError, FlowtrainError) as error:
                raise FlowtrainError(f"{path}: its model_config is not understood: {error}") from error
    raise FlowtrainError(
        f"{path}: holds the model {stored.get('name')!r}, which this flowtrain does not have"
    )
