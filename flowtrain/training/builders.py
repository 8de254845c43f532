"""Build each part of a trainer from the config. run.py calls these in turn."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from flowtrain.data.checks.plausibility import require_fitting_flow
from flowtrain.data.datasets import checks_flow
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.data.pipeline.augmentation import Augmentation
from flowtrain.data.pipeline.loader import BatchReader
from flowtrain.data.pipeline.mixture import training_pairs
from flowtrain.data.randomness import seed_generators
from flowtrain.hooks.base import Hook
from flowtrain.hooks.console import ConsoleHook
from flowtrain.hooks.loggers.choosing import LoggedRun
from flowtrain.hooks.plateau import PlateauHook
from flowtrain.hooks.records import RecordsHook
from flowtrain.hooks.slow_epochs import SlowEpochHook
from flowtrain.hooks.tensorboard import TensorBoardHook
from flowtrain.ops.backends import prepare_backend
from flowtrain.ops.convolution import prepare_convolution
from flowtrain.profiling.provenance import describe_machine
from flowtrain.targets import TARGET, blaming
from flowtrain.training.buffers import Buffers
from flowtrain.training.checkpointing.pair_list import PairList
from flowtrain.training.checkpointing.resuming import EarlierRun
from flowtrain.training.config import RunConfig
from flowtrain.training.graphs import Graphs
from flowtrain.training.held_out import open_run_data
from flowtrain.training.network import known_levels, prepare_for_training
from flowtrain.training.optim.optimizers import (
    ConditionalStep,
    build_optimizer,
    is_fused_adam,
    optimizer_part,
)
from flowtrain.training.optim.schedulers import TorchSchedule, build_schedule
from flowtrain.training.optim.schedules import Schedule
from flowtrain.training.speed import Uploader
from flowtrain.training.step import TrainStep
from flowtrain.training.summary import plateau_remedies
from flowtrain.training.user_loss import UserLoss, build_loss
from flowtrain.training.validation import Validator

_MOST_SUBSTITUTES = 10  # if so many pairs in a row are unreadable, the storage is gone
log = logging.getLogger(__name__)


def build_data(
    config: RunConfig, positions: range, earlier: EarlierRun | None
) -> tuple[BatchReader, PairList, Validator | None]:
    """Open and check the data. `positions` is this rank's part of each batch."""
    needs_flow = not isinstance(config.loss, dict) or config.loss[TARGET] == "flowtrain.MultiscaleLoss"
    data = open_run_data(config.data, config.validation, needs_flow)
    for dataset in data.training:
        log.info("data: %s", dataset.describe())
    pair_list, set_digest = PairList(data.training), None
    if earlier and earlier.checkpoint:
        pair_list.require_same_as(earlier.folder, earlier.facts.get("training_pairs"), earlier.skipped_pairs)
        set_digest = earlier.checkpoint.get("validation_set")
    elif checks_flow(config.data):
        for dataset in data.training:
            require_fitting_flow(dataset)
        if data.validation is not data.training[0]:
            require_fitting_flow(data.validation)
    pairs, batch_size = training_pairs(config.data, data.training, data.to_leave_out), config.train.batch_size
    is_own = isinstance(data.training[0].pairs, OwnPairs)  # Its faults may be bugs, and are never skipped.
    substitutes = _MOST_SUBSTITUTES if config.train.unreadable_limit(len(pairs)) and not is_own else 0
    reader = BatchReader(pairs, config.augment, batch_size, config.seed, positions, substitutes, is_own)
    if not config.validation.every:
        return reader, pair_list, None
    return reader, pair_list, Validator(data.validation, data.is_held_out, config.validation, set_digest)


def build_step(config: RunConfig, model: nn.Module, device: torch.device) -> TrainStep:
    speed, seed = config.speed, partial(seed_generators, device, config.seed)
    forward = prepare_for_training(model, speed, device)
    seed("parts")  # a loss's own weights must not depend on how the network got its
    is_mixed = speed.precision != "float32"
    autocast = torch.autocast(device.type, getattr(torch, speed.precision)) if is_mixed else nullcontext()
    loss: Callable[..., Tensor] = build_loss(config.loss, model, known_levels(model, config), autocast)
    is_our_loss = not isinstance(loss, UserLoss)
    loss_module = loss.module.to(device) if isinstance(loss, UserLoss) else nn.Module()
    augment: Callable[..., Any] = Augmentation(config.augment, device)
    if speed.compile:
        augment = torch.compile(augment, fullgraph=True)
        loss = torch.compile(loss, fullgraph=True, dynamic=False) if is_our_loss else loss

    part, clip_norm = optimizer_part(config.optimizer)
    optimizer = build_optimizer(part, model, list(loss_module.parameters()), speed.fused_optimizer)
    schedule = build_schedule(config.schedule, optimizer, config.train.steps)
    return TrainStep(
        model=model,
        upload=Uploader(device, speed.overlap_copies),
        augment=augment,
        forward=forward,
        loss=loss,
        loss_module=loss_module,
        backward=_backward_for(config),
        buffers=Buffers(model, loss_module),
        weights=[*model.parameters(), *loss_module.parameters()],
        optimizer=optimizer,
        step_optimizer_if=ConditionalStep(optimizer, part),
        schedule=schedule,
        scaler=torch.amp.GradScaler(device.type, enabled=speed.precision == "float16"),
        graphs=_build_graphs(speed.cuda_graph, model, optimizer, schedule, device),
        clip_norm=clip_norm,
        micro_batch_size=config.train.micro_batch_size,
        seed=seed,
    )


def _backward_for(config: RunConfig) -> Callable[[Tensor], None]:
    """An error there is one of the user's network or loss, and does not say of which."""
    sections = {"model": config.model, "loss": config.loss}
    names = {key: part[TARGET] for key, part in sections.items() if isinstance(part, dict)}
    if not names:
        return Tensor.backward
    suspects = {TARGET: " or ".join(names.values())}
    return blaming(" or ".join(names), suspects, "in the backward pass")(Tensor.backward)


def _build_graphs(
    enabled: bool,
    model: nn.Module,
    optimizer: Optimizer,
    schedule: Schedule | TorchSchedule,
    device: torch.device,
) -> Graphs:
    """A replay runs no Python, so the update is recorded only if it is a fused Adam's, on our schedule."""
    captures_update = False
    if enabled and is_fused_adam(optimizer) and type(schedule) is Schedule and schedule.has_one_rate:
        captures_update, schedule.rate_on_device = True, torch.zeros((), device=device)
    return Graphs(model, device, enabled=enabled, captures_update=captures_update)


def build_kernels(config: RunConfig, device: torch.device) -> dict[str, Any]:
    """Compile them, and return what run.json says about them and the machine."""
    backend = prepare_backend(config.backend, device)
    may_use_winograd = config.speed.precision == "float32" and not config.speed.compile
    convolution = prepare_convolution(device, may_use_winograd)
    facts = describe_machine(device, backend) | {"convolution": convolution}
    kernels = f"correlation backend: {backend} (kernel {facts['kernel_hash']}), convolutions: {convolution}"
    log.info("device: %s, %s", device, kernels)
    return facts


def build_standard_hooks(config: RunConfig, run: LoggedRun, epochs: int, workers: int) -> list[Hook]:
    """The hooks that every run has."""
    train, folder, saved_step = config.train, run.folder, run.saved_step
    steps = range(saved_step or 0, train.steps)
    return [
        # The curves come before the record, because a resume restores both only if the record is missing.
        TensorBoardHook(folder, 0 if saved_step is None else saved_step + 1, run.hyperparameters),
        RecordsHook(folder),
        ConsoleHook(steps, epochs, train.batch_size, workers),
        PlateauHook(train.plateau_steps, steps, train.log_every, plateau_remedies(config)),
        SlowEpochHook(config.profile.window(train.steps, steps.start)),
    ]
