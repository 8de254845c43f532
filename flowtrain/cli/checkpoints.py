"""The keys that `evaluate`, `predict` and `submit` share, and loading the network that they name."""

from dataclasses import dataclass
from os.path import lexists
from pathlib import Path

from torch import nn

from flowtrain.devices import choose_device
from flowtrain.errors import FlowtrainError, require, require_choice
from flowtrain.models.building import name_of
from flowtrain.models.loading import describe_weights, load_stored
from flowtrain.ops.backends import BACKENDS, prepare_backend
from flowtrain.paths import user_path


@dataclass
class CheckpointConfig:
    checkpoint: str | None = None
    trust_code: bool = False  # whether to import the class that the checkpoint names
    device: str = "auto"
    backend: str = "auto"

    def __post_init__(self) -> None:
        require_choice("backend", self.backend, BACKENDS)


def several_checkpoints(text: str) -> dict[str, str]:
    """Split `a,b` or `[a,b]`, unless a file has that very name. The keys are short labels."""
    if "," not in text or lexists(user_path(text)):
        return {text: text}
    names = [name.strip() for name in text.removeprefix("[").removesuffix("]").split(",")]
    paths = [Path(name).parts for name in names]
    require(all(paths) and len(set(paths)) == len(paths), "checkpoint", "a list of different weights", text)
    for shared, rest in ((0, slice(1, None)), (-1, slice(-1))):  # Drop what all start with, then end with.
        while min(map(len, paths)) > 1 and len({path[shared] for path in paths}) == 1:
            paths = [path[rest] for path in paths]
    return {str(Path(*path)): name for path, name in zip(paths, names, strict=True)}


def open_model(config: CheckpointConfig, command: str) -> tuple[nn.Module, str]:
    """Return the network and the name of its correlation backend, and print both."""
    if config.checkpoint is None:
        raise FlowtrainError(f"{command} needs checkpoint=FILE")
    device = choose_device(config.device)
    model = load_stored(config.checkpoint, device, config.backend, config.trust_code)
    backend = prepare_backend(config.backend, device)
    print(f"weights: {describe_weights(config.checkpoint)}")
    print(f"model: {name_of(model)}, device: {device}, correlation backend: {backend}")
    return model, backend
