"""Make the run's network, and set it up for the training step."""

import gc
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from flowtrain.errors import FlowtrainError, PartError
from flowtrain.models.base import FlowNetwork, device_of, evaluating
from flowtrain.models.building import build_model, is_built_in, name_of
from flowtrain.models.calling import final_flow, flows_of
from flowtrain.models.loading import describe_weights, load_weights
from flowtrain.ops.tracing import has_foreign_layers
from flowtrain.training.config import RunConfig
from flowtrain.training.memory import IN_VALIDATION, explaining_memory_errors
from flowtrain.training.plain_data import as_plain_data
from flowtrain.training.speed import SpeedConfig
from flowtrain.training.validation import Validator

Forward = Callable[[Tensor, Tensor], list[Tensor]]
log = logging.getLogger(__name__)


def build_network(config: RunConfig, is_resumed: bool) -> nn.Module:
    """On the CPU, so that a seed means the same on any device. A resumed run gets its weights later."""
    model = build_model(config.model, config.backend)
    if config.checkpoint is not None and not is_resumed:
        load_weights(model, config.checkpoint)
        log.info("starting from the weights in %s", describe_weights(config.checkpoint))
    if any(map(is_lazy, model.parameters())):  # a layer such as LazyConv2d learns its shape from a call
        _predict_noise(model, config)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise PartError(f"model: {name_of(model)}: has no parameter to train; all are frozen or absent")
    if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.sparse for layer in model.modules()):
        raise PartError(f"model: {name_of(model)}: has a sparse gradient; build its layers with sparse=False")
    as_plain_data(model.state_dict(), "model")  # or only the first checkpoint would find a fault in it
    return model


def try_network(config: RunConfig, validator: Validator | None, device: torch.device) -> None:
    """Show a mistake in a user's evaluation mode now, and not an epoch later. Call this before seeding.

    This network is thrown away, since a `forward` may change anything. Training mode is left to the first
    step: `compare` would take a trial for that step.
    """
    if isinstance(config.model, dict) and validator:
        with explaining_memory_errors(IN_VALIDATION):
            model = build_model(config.model, config.backend).to(device)
            _predict_noise(model, config)
            validator.try_first_pair(model)
        del model
        gc.collect()


@torch.no_grad()
def _predict_noise(model: nn.Module, config: RunConfig) -> None:
    with evaluating(model):
        final_flow(model, *torch.rand(2, 1, 3, *config.augment.crop, device=device_of(model)))


def prepare_for_training(model: nn.Module, speed: SpeedConfig, device: torch.device) -> Forward:
    """Move the network and set its mode. Return the function that gives its flows in a step."""
    is_ours = isinstance(model, FlowNetwork)
    model.to(device)
    if is_ours or speed.channels_last:  # anyone else's layers may `view` their weights or results
        # Module.to would fail on the weight of a Conv3d.
        model._apply(lambda one: one.to(memory_format=speed.layout(device)) if one.dim() == 4 else one)
    # A part that the constructor has put in evaluation mode, such as a frozen BatchNorm, stays so.
    frozen = [layer for layer in model.modules() if not layer.training] if model.training else []
    model.train()
    for layer in frozen:
        layer.training = False

    networks = [layer for layer in model.modules() if isinstance(layer, FlowNetwork)]
    if speed.recompute_activations and not networks:
        raise FlowtrainError(
            f"speed.recompute_activations=true does nothing for {name_of(model)}; call "
            "torch.utils.checkpoint in its forward, or set train.micro_batch_size"
        )
    for network in networks:
        network.recomputes_activations = speed.recompute_activations

    forward: Callable[..., Any] = model
    if speed.compile:  # `model` itself stays uncompiled, to validate on frames of every size
        forward = torch.compile(forward, fullgraph=not has_foreign_layers(model), dynamic=False)
    if speed.precision != "float32":
        forward = torch.autocast(device.type, getattr(torch, speed.precision))(forward)
    return forward if is_built_in(model) else partial(flows_of, model, forward)


def known_levels(model: nn.Module, config: RunConfig) -> list[int] | None:
    """The level of each flow, if the network's `forward` is ours. Otherwise the flows' sizes tell."""
    if not (isinstance(model, FlowNetwork) and type(model).forward.__module__.startswith("flowtrain.")):
        return None
    return model.levels(*config.augment.crop)  # they can differ in evaluation mode
