"""Build a network from its config, or from a checkpoint."""

import os
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from flowtrain.errors import FlowtrainError
from flowtrain.models.base import FlowNetwork, ModelConfig
from flowtrain.models.pwcnet import PWCNet, PWCNetConfig
from flowtrain.models.small import PWCNetSmall, SmallConfig
from flowtrain.paths import user_path
from flowtrain.version import __version__

CHECKPOINT_FORMAT_VERSION = 1
MODEL_CONFIGS = (PWCNetConfig, SmallConfig)


def build_model(config: ModelConfig, backend: str = "auto") -> FlowNetwork:
    if isinstance(config, SmallConfig):
        return PWCNetSmall(config, backend)
    return PWCNet(config.normalize_features, backend)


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
    """The network in a checkpoint file, or in a run directory's last one, in evaluation mode."""
    path = user_path(path_or_name)
    if path.is_dir():
        path = path / "last.pt" if (path / "last.pt").exists() else path / "checkpoints" / "last.pt"
    checkpoint = _read_checkpoint(path)
    # The weights are about to be replaced, so the caller's random state should not move.
    with torch.random.fork_rng(devices=[]):
        model = build_model(_model_config(path, checkpoint["model_config"]), backend)
    expected, found = (
        {key: getattr(value, "shape", None) for key, value in weights.items()}
        for weights in (model.state_dict(), checkpoint["model"])
    )
    if unfit := sorted(
        str(key) for key in expected.keys() | found.keys() if expected.get(key) != found.get(key)
    ):
        raise FlowtrainError(
            f"{path}: {len(unfit)} weights do not fit {model.config.name}: {', '.join(unfit[:4])}"
        )
    model.load_state_dict(checkpoint["model"])
    return model.to(device).eval()


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot read a checkpoint: {error.strerror}") from error
    try:
        with file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd pickle protocols, in files that are refused anyway
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        raise FlowtrainError(
            f"{path}: truncated, damaged or not a checkpoint; expected a .pt file"
        ) from error
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    if isinstance(version, int) and version > CHECKPOINT_FORMAT_VERSION:
        raise FlowtrainError(
            f"{path}: has checkpoint format {version}, and flowtrain {__version__} reads up to "
            f"{CHECKPOINT_FORMAT_VERSION}; upgrade flowtrain"
        )
    if version is None or not all(isinstance(checkpoint.get(key), dict) for key in ("model", "model_config")):
        raise FlowtrainError(
            f"{path}: not a flowtrain checkpoint; expected the keys format_version, model and model_config"
        )
    return checkpoint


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
