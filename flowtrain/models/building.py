"""Build a network from its config, and remember that config, so that a checkpoint can store it."""

import copy
from dataclasses import asdict
from typing import Any, TypeGuard

from torch import nn

from flowtrain.errors import FlowtrainError, PartError
from flowtrain.models.base import FlowNetwork, ModelConfig
from flowtrain.models.far.network import FarConfig, PWCNetFar
from flowtrain.models.pwcnet import PWCNet, PWCNetConfig
from flowtrain.models.recurrent import PWCNetRecurrent, RecurrentConfig
from flowtrain.models.small import PWCNetSmall, SmallConfig
from flowtrain.targets import TARGET, Part, build

_BUILT_IN = {
    PWCNetConfig: PWCNet,
    SmallConfig: PWCNetSmall,
    RecurrentConfig: PWCNetRecurrent,
    FarConfig: PWCNetFar,
}
_PART = "_flowtrain_part"  # the only attribute that a user's network is given


def build_model(config: ModelConfig | Part, backend: str = "auto") -> nn.Module:
    """This imports the code that `config` names. Whoever reads a config from a file checks it first."""
    part = as_part(config)
    model = build("model", part)
    if not isinstance(model, nn.Module):
        raise PartError(f"model: {part[TARGET]}: must give a torch.nn.Module, not a {type(model).__name__}")
    networks = [layer for layer in model.modules() if isinstance(layer, FlowNetwork)]
    if backend == "reference" and not networks:  # a run would record a backend that it never used
        raise FlowtrainError(
            f"backend=reference does nothing for {part[TARGET]}; pass it to flowtrain.correlation yourself"
        )
    for network in networks if backend != "auto" else ():
        network.backend = backend
    if isinstance(config, dict):
        vars(model)[_PART] = copy.deepcopy(part)
    return model


def as_part(config: ModelConfig | Part) -> Part:
    if isinstance(config, dict):
        return config
    return {TARGET: f"flowtrain.{_BUILT_IN[type(config)].__name__}", **settings_of(config)}


def settings_of(config: ModelConfig) -> dict[str, Any]:
    return {key: value for key, value in asdict(config).items() if key != "name"}


def config_of(model: nn.Module) -> ModelConfig | Part | None:
    """What rebuilds this network, or None for a user's network that flowtrain has not built."""
    if _PART in vars(model):
        return vars(model)[_PART]
    return model.config if is_built_in(model) else None


def is_built_in(model: nn.Module) -> TypeGuard[FlowNetwork]:
    """A subclass is not: it may return anything."""
    return type(model) in _BUILT_IN.values()


def name_of(model: nn.Module) -> str:
    config = config_of(model)
    if config is None:
        return f"{type(model).__module__}.{type(model).__qualname__}"
    return config[TARGET] if isinstance(config, dict) else config.name
