"""Assemble a training run from its config."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import torch

from flowtrain.allocator import keep_freed_memory
from flowtrain.data.loading import BatchSource, choose_workers, load_batches
from flowtrain.data.mixture import open_training_pairs
from flowtrain.devices import choose_device
from flowtrain.errors import FlowtrainError, require
from flowtrain.models.base import FlowNetwork
from flowtrain.models.loading import build_model, load_model
from flowtrain.ops.backends import prepare_backend
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.console import ConsoleHook
from flowtrain.profiling.hooks import Hook
from flowtrain.profiling.provenance import describe_machine
from flowtrain.profiling.slow_epochs import SlowEpochHook
from flowtrain.profiling.tensorboard_hook import TensorBoardHook
from flowtrain.profiling.timelines import timeline_for
from flowtrain.profiling.usage import UsageMeter
from flowtrain.profiling.user_hooks import Guarded, find_hook, make_hook
from flowtrain.profiling.window import WindowHook
from flowtrain.training.checkpoints import Checkpoints
from flowtrain.training.config import LoopConfig, RunConfig
from flowtrain.training.loop import Loop
from flowtrain.training.plateau import PlateauHook
from flowtrain.training.run_directory import create_run_directory, release_if_unused
from flowtrain.training.step import TrainingStep
from flowtrain.training.validation import Validation

log = logging.getLogger(__name__)


def train(config: RunConfig) -> Path:
    """Train to the end, and return the run's directory."""
    keep_freed_memory()
    # Whatever can be refused is refused before the directory is made.
    device = choose_device(config.device)
    window = config.profile.window(config.train.steps)
    user_hooks = [find_hook(name) for name in config.hooks]
    pairs, datasets = open_training_pairs(config.data)
    for dataset in datasets:
        log.info("data: %s", dataset.describe())
    source = BatchSource(pairs, config.augment, config.train.batch_size, config.seed)
    batch_bytes = sum(tensor.nbytes for tensor in source.batch(0))
    validation = Validation(config, datasets[0]) if config.validation.every else None
    trainer = _build_trainer(config, device)
    epochs = _split_into_epochs(config.train, len(pairs))
    workers = choose_workers(device, batch_bytes) if config.train.workers is None else config.train.workers

    clock, usage = PhaseClock(timeline_for(device)), UsageMeter(device)
    with clock.phase("compilation"):
        backend = prepare_backend(config.backend, device)
    facts = {**describe_machine(device, backend), "workers": workers, "training_pairs": len(pairs)}
    folder = create_run_directory(config, facts)
    log.info("device: %s, correlation backend: %s (kernel %s)", device, backend, facts["kernel_hash"])
    log.info("run directory: %s", folder)

    with ExitStack() as stack:
        stack.enter_context(_handling_memory_errors(folder))
        batches = stack.enter_context(
            closing(load_batches(source, range(config.train.steps), workers, device))
        )
        optional = _make_user_hooks(user_hooks, folder, config)
        if window:
            optional.append(
                Guarded(WindowHook(config.profile.tools, window, folder / "profile", clock, device))
            )
        hooks = [*standard_hooks(config, folder, len(epochs)), *optional]
        for hook in hooks:
            stack.callback(hook.close)
        checkpoints = Checkpoints(folder / "checkpoints", config)
        records = folder / "epochs.jsonl"
        Loop(config, trainer, batches, validation, checkpoints, records, clock, usage, hooks).run(epochs)
    return folder


def standard_hooks(config: RunConfig, folder: Path, epochs: int) -> list[Hook]:
    """Those that every run has."""
    return [
        TensorBoardHook(folder),
        ConsoleHook(config.train.steps, epochs, config.train.batch_size),
        PlateauHook(config),
        SlowEpochHook(config.profile.window(config.train.steps)),
    ]


def _make_user_hooks(kinds: list[type[Hook]], folder: Path, config: RunConfig) -> list[Hook]:
    try:
        return [make_hook(kind, run_dir=folder, config=config) for kind in kinds]
    except FlowtrainError:
        release_if_unused(folder)
        raise


@contextmanager
def _handling_memory_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        release_if_unused(folder)
        raise FlowtrainError("the GPU ran out of memory; lower train.batch_size or augment.crop") from error


def _build_trainer(config: RunConfig, device: torch.device) -> TrainingStep:
    # Initialised on the CPU, so that a seed gives the same weights on every device.
    torch.manual_seed(config.seed)
    model = _first_model(config)
    levels = model.levels(*config.augment.crop)
    expected = f"above 0 for one of this model's levels, {levels}"
    require(any(map(config.loss.weight, levels)), "loss.level_weights", expected, config.loss.level_weights)
    log.info("model: %s, %s parameters", config.model.name, f"{sum(w.numel() for w in model.parameters()):,}")
    return TrainingStep(model, config, device)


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
    log.info("starting from the weights in %s", config.checkpoint)
    return model


def _split_into_epochs(config: LoopConfig, pairs: int) -> list[range]:
    length = config.steps_per_epoch or -(-pairs // config.batch_size)
    return [range(start, min(start + length, config.steps)) for start in range(0, config.steps, length)]
