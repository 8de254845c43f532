"""All that a run needs and that can be refused, made ready before its directory is."""

import logging
from dataclasses import dataclass
from typing import Any

import torch

from flowtrain.data.pipeline.loader import BatchSource, choose_workers
from flowtrain.data.pipeline.mixture import training_pairs
from flowtrain.data.plausibility import require_fitting_flow
from flowtrain.errors import require
from flowtrain.hooks.base import Hook
from flowtrain.hooks.user import find_hook
from flowtrain.models.base import FlowNetwork
from flowtrain.models.loading import build_model, describe_weights, load_model
from flowtrain.ops.backends import prepare_backend
from flowtrain.ops.convolution import prepare_convolution
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.provenance import describe_machine
from flowtrain.profiling.timelines import timeline_for
from flowtrain.profiling.usage import UsageMeter
from flowtrain.training.checkpointing.checkpoints import restore
from flowtrain.training.checkpointing.pair_list import PairList
from flowtrain.training.checkpointing.resuming import EarlierRun
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.ranks import Ranks
from flowtrain.training.held_out import RunData, open_run_data
from flowtrain.training.step import TrainingStep
from flowtrain.training.summary import describe_recipe
from flowtrain.training.validation import Validation
from flowtrain.training.watch import unreadable_limit

_MOST_SUBSTITUTES = 10  # if so many fail in a row, the storage is gone
_MOST_FINE_TUNING_RATE = 1e-3
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    source: BatchSource
    pair_list: PairList
    workers: int
    validation: Validation | None
    trainer: TrainingStep
    window: range  # of the profilers
    user_hooks: list[type[Hook]]
    clock: PhaseClock
    usage: UsageMeter
    facts: dict[str, Any]  # for run.json


def prepare(config: RunConfig, ranks: Ranks, device: torch.device, earlier: EarlierRun | None) -> Prepared:
    positions = ranks.share(config.train.batch_size)
    config.speed.check_against(device)
    window = config.profile.window(config.train.steps, earlier.position.step if earlier else 0)
    user_hooks = [find_hook(name) for name in config.hooks] if ranks.is_first else []
    data, pair_list = _open_data(config, earlier)
    pairs = training_pairs(config.data, data.training)
    substitutes = _MOST_SUBSTITUTES if unreadable_limit(config.train, len(pairs)) else 0
    source = BatchSource(pairs, config.augment, config.train.batch_size, config.seed, positions, substitutes)
    example = source.batch(earlier.position.step if earlier else 0)
    validation = None
    if config.validation.every:
        set_digest = earlier.checkpoint.get("validation_set") if earlier and earlier.checkpoint else None
        validation = Validation(data.validation, data.is_held_out, config.validation.max_pairs, set_digest)
    trainer = _build_trainer(config, device, earlier)
    for line in describe_recipe(config):
        log.info("%s", line)
    workers = config.train.workers
    if workers is None:
        workers = choose_workers(device, sum(tensor.nbytes for tensor in example), ranks.on_this_node)

    clock, usage = PhaseClock(timeline_for(device)), UsageMeter(device)
    with clock.phase("compilation"):
        backend = prepare_backend(config.backend, device)
        convolution = prepare_convolution(
            device, config.speed.precision == "float32" and not config.speed.compile
        )
    facts = describe_machine(device, backend)
    facts |= {
        "workers": workers,
        "training_pairs": len(pairs),
        "ranks": ranks.count,
        "convolution": convolution,
    }
    kernels = f"correlation backend: {backend} (kernel {facts['kernel_hash']}), convolutions: {convolution}"
    log.info("device: %s, %s", device, kernels)
    return Prepared(source, pair_list, workers, validation, trainer, window, user_hooks, clock, usage, facts)


def _open_data(config: RunConfig, earlier: EarlierRun | None) -> tuple[RunData, PairList]:
    data = open_run_data(config)
    for dataset in data.training:
        log.info("data: %s", dataset.describe())
    pair_list = PairList(data.training)
    if earlier and earlier.checkpoint:
        pair_list.require_same_as(earlier.folder, earlier.facts.get("training_pairs"), earlier.skipped_pairs)
    elif config.data.check_flow:
        for dataset in (*data.training, *[data.validation] * (data.validation is not data.training[0])):
            require_fitting_flow(dataset)
    return data, pair_list


def _build_trainer(config: RunConfig, device: torch.device, earlier: EarlierRun | None) -> TrainingStep:
    # Initialised on the CPU, so that a seed gives the same weights on every device.
    torch.manual_seed(config.seed)
    checkpoint = earlier.checkpoint if earlier else None
    model = build_model(config.model, config.backend) if checkpoint else _first_model(config)
    levels = model.levels(*config.augment.crop)
    expected = f"above 0 for one of this model's levels, {levels}"
    require(any(map(config.loss.weight, levels)), "loss.level_weights", expected, config.loss.level_weights)
    log.info("model: %s, %s parameters", config.model.name, f"{sum(w.numel() for w in model.parameters()):,}")
    trainer = TrainingStep(model, config, device)
    if checkpoint:
        restore(trainer, checkpoint)
    return trainer


def _first_model(config: RunConfig) -> FlowNetwork:
    if config.checkpoint is None:
        if config.follows:
            log.warning(
                "this recipe is meant to go on from experiment=%s, and starts from random weights; "
                "set checkpoint=FILE",
                config.follows,
            )
        return build_model(config.model, config.backend)
    model = load_model(config.checkpoint, backend=config.backend)
    for key, stored in vars(model.config).items():
        chosen = getattr(config.model, key, None)
        require(chosen == stored, f"model.{key}", f"{stored!r}, as in {config.checkpoint}", chosen)
    log.info("starting from the weights in %s", describe_weights(config.checkpoint))
    if config.optimizer.lr > _MOST_FINE_TUNING_RATE:
        log.warning(
            "optimizer.lr=%g suits training from scratch, and can undo what these weights have learned; "
            "to fine-tune, try 2e-4, or experiment=finetune",
            config.optimizer.lr,
        )
    return model
