"""From a config to a finished run: put a trainer together, and let it train."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from flowtrain.allocator import keep_freed_memory
from flowtrain.data.pipeline.loader import choose_workers, load_batches
from flowtrain.data.randomness import seed_generators
from flowtrain.errors import DivergedError, FlowtrainError, OutOfMemoryError, PartError, StoppedError
from flowtrain.hooks.base import Hook
from flowtrain.hooks.hook_list import HookList
from flowtrain.hooks.loggers.choosing import LoggedRun, require_installed, start_loggers
from flowtrain.hooks.profilers import ProfilerHook
from flowtrain.hooks.scalars import hyperparameters
from flowtrain.hooks.user import find_hook, make_hook
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.provenance import describe_own_code
from flowtrain.profiling.timelines import timeline_for
from flowtrain.profiling.usage import UsageMeter
from flowtrain.training import builders
from flowtrain.training.checkpointing.checkpointer import Checkpointer, restore
from flowtrain.training.checkpointing.resuming import EarlierRun, note_opened, reopen_run
from flowtrain.training.checkpointing.run_directory import (
    create_run_directory,
    note_resume,
    release_if_unused,
)
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.coordinator import Coordinator
from flowtrain.training.distributed.launch import join_ranks, launcher_id
from flowtrain.training.distributed.ranks import Ranks
from flowtrain.training.distributed.replicas import Replicas
from flowtrain.training.memory import IN_READING, explaining_memory_errors
from flowtrain.training.meter import Meter
from flowtrain.training.network import build_network, try_network
from flowtrain.training.state import TrainState
from flowtrain.training.summary import describe_recipe, warn_of_a_wrong_start
from flowtrain.training.trainer import Trainer
from flowtrain.trust import named_code

log = logging.getLogger(__name__)


def train(config: RunConfig) -> Path:
    """Train to the end, and return the run's directory. Under torchrun, every rank calls this."""
    keep_freed_memory()
    with join_ranks(config.device, config.train.timeout_minutes) as (ranks, device), ExitStack() as stack:
        stack.enter_context(explaining_memory_errors(IN_READING))
        stack.enter_context(config.speed.applied())
        launchers = sorted(set(ranks.gather_if_any(launcher_id())))
        with ranks.sharing_errors():
            earlier = reopen_run(config, launchers, stack) if ranks.is_main else None
        earlier = ranks.broadcast(earlier)
        if earlier and earlier.state.open_epoch.first_step == (steps := config.train.steps):
            log.info("%s has done its %d steps; a higher train.steps extends it", earlier.folder, steps)
            note_opened(earlier.folder)
            return earlier.folder
        # The config is stored with no `resume`, so that a new run can use the file without resuming this one.
        run_dir = str(earlier.folder) if earlier else config.run_dir
        config = replace(config, resume=None, trust_code=False, run_dir=run_dir)
        trainer, folder = _build_trainer(config, earlier, ranks, device, launchers, stack)
        starts_from_weights = config.checkpoint is not None and not (earlier and earlier.checkpoint)
        del earlier  # it holds a whole checkpoint
        with (
            _saying_how_to_resume(folder, trainer, config, starts_from_weights),
            explaining_memory_errors(IN_READING),
        ):
            trainer.train(validate_first=starts_from_weights)
    return folder


def _build_trainer(
    config: RunConfig,
    earlier: EarlierRun | None,
    ranks: Ranks,
    device: torch.device,
    launchers: list[str],
    stack: ExitStack,
) -> tuple[Trainer, Path]:
    """Whatever must be closed after the training goes on `stack`."""
    loop = config.train
    state, checkpoint = (earlier.state, earlier.checkpoint) if earlier else (TrainState(), None)

    # First comes all that can be refused, so that a mistake leaves no run directory behind.
    with ranks.sharing_errors():
        config.speed.check_against(device)
        profiled_steps = config.profile.window(loop.steps, state.step)
        hook_classes = [find_hook(name) for name in config.hooks] if ranks.is_main else []
        require_installed(config.logger if ranks.is_main else ())
        positions = ranks.batch_positions(loop.batch_size)
        reader, pair_list, validator = builders.build_data(config, positions, earlier)
        batch_bytes = sum(tensor.nbytes for tensor in reader.batch(state.step))
        try_network(config, validator, device)
        seed_generators(device, config.seed, "network")
        torch.manual_seed(config.seed)  # not derived, so that a script can make the same first weights
        model = build_network(config, is_resumed=bool(checkpoint))
        if not checkpoint:
            warn_of_a_wrong_start(config)
        step = builders.build_step(config, model, device)
        if checkpoint:
            restore(step, checkpoint)
        for line in describe_recipe(config, model):
            log.info("%s", line)
        workers = loop.workers
        if workers is None:
            workers = choose_workers(device, batch_bytes, ranks.local_world_size)
        clock, usage = PhaseClock(timeline_for(device)), UsageMeter(device)
        with clock.phase("compilation"):
            facts = builders.build_kernels(config, device)
    if ranks.world_size > 1:
        log.info("%d ranks share each batch of %d pairs", ranks.world_size, loop.batch_size)
        with clock.phase("warmup"):
            step.replicas = Replicas(step.weights, step.buffers, loop.batch_size, ranks)

    pairs = len(reader.pairs)
    facts |= {"workers": workers, "training_pairs": pairs, "ranks": ranks.world_size, "launchers": launchers}
    if own_code := describe_own_code(name for _, name in named_code(asdict(config))):
        facts["own_code"] = own_code
    epoch_ends = loop.epoch_ends(pairs, state.open_epoch.first_step, state.step)
    coordinator = Coordinator(ranks, state, loop.unreadable_limit(pairs), loop.checkpoint_minutes)
    stack.enter_context(coordinator.stop_signal.listening())

    # Only rank 0 writes files and has hooks.
    folder, hooks = Path(), HookList([], [])
    with ranks.sharing_errors():
        if ranks.is_main:
            folder = _open_directory(config, facts, earlier, stack)
            pair_list.write(folder)
            saved_step = state.step if checkpoint else None
            run = LoggedRun(folder, hyperparameters(asdict(config)), saved_step, epoch_ends)
            optional = _make_optional_hooks(hook_classes, run, config)
            if profiled_steps:
                tools, reports = config.profile.tools, folder / "profile"
                optional.append(ProfilerHook(tools, profiled_steps, reports, clock, device, state.step))
            standard = builders.build_standard_hooks(config, run, state.epoch + len(epoch_ends), workers)
            hooks = stack.enter_context(closing(HookList(standard, optional)))
    folder = ranks.broadcast(folder)
    note_opened(folder)

    batches = load_batches(
        reader,
        range(state.step, loop.steps),
        workers,
        device,
        on_unreadable=coordinator.note_unreadable,
        timeout_minutes=loop.timeout_minutes,
        while_waiting=coordinator.stop_if_asked,
    )
    stack.callback(batches.close)
    checkpointer = Checkpointer(folder / "checkpoints", asdict(config), loop.keep_checkpoints, checkpoint)
    meter = Meter(state, loop, clock, usage, reader.names, scales_loss=step.scaler.is_enabled())
    trainer = Trainer(state, epoch_ends, batches, step, validator, checkpointer, meter, coordinator, hooks)
    return trainer, folder


def _open_directory(
    config: RunConfig, facts: dict[str, Any], earlier: EarlierRun | None, stack: ExitStack
) -> Path:
    if earlier is None:
        folder = create_run_directory(config, facts, stack)
        log.info("run directory: %s", folder)
        return folder
    earlier.log_changes(note_resume(earlier.folder, config, facts, earlier.state.step))
    log.info("run directory: %s, resuming from step %d", earlier.folder, earlier.state.step)
    return earlier.folder


def _make_optional_hooks(classes: list[type[Hook]], run: LoggedRun, config: RunConfig) -> list[Hook]:
    try:
        own = [make_hook(hook_class, run_dir=run.folder, config=config) for hook_class in classes]
        return [*start_loggers(config.logger, run), *own]
    except FlowtrainError:
        release_if_unused(run.folder)
        raise


@contextmanager
def _saying_how_to_resume(
    folder: Path, trainer: Trainer, config: RunConfig, starts_from_weights: bool
) -> Iterator[None]:
    """Add to an error's message which step is saved, and the command that goes on from there."""
    try:
        yield
    except FlowtrainError as error:
        ranks = trainer.coordinator.ranks
        if not ranks.is_main:
            raise
        saved, path = trainer.checkpointer.last_step, trainer.checkpointer.last_path
        if starts_from_weights and isinstance(error, PartError) and saved == 0:
            trainer.checkpointer.discard()  # it has only saved copies of those weights
            saved = None
        lines = [str(error)]
        if saved == trainer.state.step:
            lines.append(f"Step {saved} is saved in {path}")
        elif saved is not None:
            lines.append(f"The previous checkpoint, of step {saved}, is kept: {path}")
        elif isinstance(error, OutOfMemoryError | PartError):
            release_if_unused(folder)
        if isinstance(error, StoppedError) or not (saved is None or isinstance(error, DivergedError)):
            program = "flowtrain" if ranks.world_size == 1 else "torchrun [the same options] -m flowtrain"
            trust = " trust_code=true" if named_code(asdict(config)) else ""
            lines.append(f"To go on: {program} train resume={shlex.quote(str(folder))}{trust}")
        error.args = ("\n".join(lines),)
        raise
