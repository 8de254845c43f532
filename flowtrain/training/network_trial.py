"""Try a user's network before the run has a directory, so that a mistake shows in seconds.

The trial has a network of its own, which is thrown away. So it cannot move the real one's BatchNorm
statistics, nor anything else that a `forward` may change.
"""

from dataclasses import replace

import torch

from flowtrain.errors import PartError
from flowtrain.models.building import name_of
from flowtrain.models.calling import Predictor, blaming_network
from flowtrain.training.config import RunConfig
from flowtrain.training.memory import IN_A_STEP, explaining_memory_errors
from flowtrain.training.network import build_network, prepare_for_training
from flowtrain.training.plain_data import as_plain_data


@explaining_memory_errors(IN_A_STEP)
def try_network(config: RunConfig, pairs: int, device: torch.device) -> None:
    """Run forward and backward on `pairs` pairs of noise, and then predict. Call this before seeding."""
    if not isinstance(config.model, dict):
        return
    model = build_network(config, is_resumed=True)
    forward = prepare_for_training(model, replace(config.speed, compile=False), device)
    pairs = min(pairs, config.train.micro_batch_size or pairs)
    first, second = torch.rand(2, pairs, 3, *config.augment.crop, device=device)
    flows = forward(first, second)
    if not flows[-1].requires_grad:
        raise PartError(f"model: {name_of(model)}: its last flow has no gradient; is it detached?")
    with blaming_network(model, "in the backward pass"):
        torch.stack([flow.mean() for flow in flows]).sum().backward()
    if any(weight.grad is not None and weight.grad.is_sparse for weight in model.parameters()):
        raise PartError(f"model: {name_of(model)}: has a sparse gradient; build its layers with sparse=False")
    as_plain_data(model.state_dict(), "model")  # or only the first checkpoint would find a fault in it
    if config.validation.every:
        Predictor(model).of_batches(first[:1], second[:1])
