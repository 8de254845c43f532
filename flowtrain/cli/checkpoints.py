"""The keys that `evaluate`, `predict` and `submit` share, and loading the network that they name."""

from dataclasses import dataclass

from torch import nn

from flowtrain.devices import choose_device
from flowtrain.errors import FlowtrainError, require_choice
from flowtrain.models.building import name_of
from flowtrain.models.loading import describe_weights, load_stored
from flowtrain.ops.backends import BACKENDS, prepare_backend


@dataclass
class CheckpointConfig:
    checkpoint: str | None = None
    trust_code: bool = False  # whether to import the class that the checkpoint names
    device: str = "auto"
    backend: str = "auto"

    def __post_init__(self) -> None:
        require_choice("backend", self.backend, BACKENDS)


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
