"""Assemble a training run from its config."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from flowtrain.allocator import keep_freed_memory
from flowtrain.data.pipeline.loader import load_batches
from flowtrain.errors import DivergedError, FlowtrainError, OutOfMemoryError, StoppedError
from flowtrain.hooks.base import Hook
from flowtrain.hooks.console import ConsoleHook
from flowtrain.hooks.plateau import PlateauHook
from flowtrain.hooks.profilers import WindowHook
from flowtrain.hooks.slow_epochs import SlowEpochHook
from flowtrain.hooks.tensorboard import TensorBoardHook
from flowtrain.hooks.user import Guarded, make_hook
from flowtrain.training.checkpointing.checkpoints import Checkpoints
from flowtrain.training.checkpointing.resuming import EarlierRun, note_opened, reopen_run
from flowtrain.training.checkpointing.run_directory import (
    create_run_directory,
    note_resume,
    release_if_unused,
)
from flowtrain.training.config import LoopConfig, RunConfig
from flowtrain.training.distributed.ranks import Ranks, join_ranks, launcher
from flowtrain.training.memory import IN_READING, explaining_memory_errors
from flowtrain.training.preparation import Prepared, prepare
from flowtrain.training.state import Position
from flowtrain.training.trainer import Loop
from flowtrain.training.watch import Watch, unreadable_limit

log = logging.getLogger(__name__)


def train(config: RunConfig) -> Path:
    """Train to the end, and return the run's directory. Under torchrun, every rank calls this."""
    keep_freed_memory()
    with join_ranks(config.device, config.train.timeout_minutes) as (ranks, device), ExitStack() as stack:
        stack.enter_context(explaining_memory_errors(IN_READING))
        stack.enter_context(config.speed.applied())
        launchers = sorted(set(ranks.gather_rare(launcher())))
        with ranks.together():
            earlier = reopen_run(config, launchers, stack) if ranks.is_first else None
        earlier = ranks.of_first(earlier)
        if earlier and earlier.position.open_epoch.first_step == config.train.steps:
            log.info(
                "%s has done its %d steps; a higher train.steps extends it",
                earlier.folder,
                config.train.steps,
            )
            note_opened(earlier.folder)
            return earlier.folder
        # So that the stored config, given to a new run, does not resume this one.
        config = replace(config, resume=None, run_dir=str(earlier.folder) if earlier else config.run_dir)
        with ranks.together():
            prepared = prepare(config, ranks, device, earlier)
        prepared.facts["launchers"] = launchers
        if ranks.count > 1:
            with prepared.clock.phase("warmup"):
                prepared.trainer.replicate()
        folder, loop, epochs = _assemble(config, prepared, earlier, ranks, device, stack)
        starts_from_weights = config.checkpoint is not None and not (earlier and earlier.checkpoint)
        del earlier, prepared  # they hold a checkpoint
        with _saying_how_to_go_on(folder, loop):
            if starts_from_weights:
                loop.validate_start()
            loop.run(epochs)
    return folder


def _assemble(
    config: RunConfig,
    prepared: Prepared,
    earlier: EarlierRun | None,
    ranks: Ranks,
    device: torch.device,
    stack: ExitStack,
) -> tuple[Path, Loop, list[range]]:
    source, settings = prepared.source, config.train
    start = earlier.position if earlier else Position()
    epochs = _split_into_epochs(settings, len(source.pairs), start)
    watch = Watch(ranks, unreadable_limit(settings, len(source.pairs)), settings.checkpoint_minutes)
    stack.enter_context(watch.stop.listening())
    folder, hooks = Path(), list[Hook]()
    with ranks.together():
        if ranks.is_first:
            folder = _open_directory(config, prepared, earlier, stack)
            prepared.pair_list.write(folder)
            optional = _optional_hooks(config, prepared, folder, device, start.step)
            hooks = standard_hooks(config, folder, start.epoch + len(epochs), start.step, prepared.workers)
            hooks += optional
    for hook in hooks:
        stack.callback(hook.close)
    folder = ranks.of_first(folder)
    note_opened(folder)
    steps, minutes = range(start.step, settings.steps), settings.timeout_minutes
    batches = load_batches(
        source, steps, prepared.workers, device, watch.note_unreadable, minutes, watch.give_up_if_asked
    )
    loop = Loop(
        config,
        prepared.trainer,
        stack.enter_context(closing(batches)),
        prepared.validation,
        Checkpoints(folder / "checkpoints", config, earlier.checkpoint if earlier else None),
        folder / "epochs.jsonl",
        prepared.clock,
        prepared.usage,
        hooks,
        start,
        watch,
        source.names,
    )
    return folder, loop, epochs


def _open_directory(
    config: RunConfig, prepared: Prepared, earlier: EarlierRun | None, stack: ExitStack
) -> Path:
    if (ranks := prepared.facts["ranks"]) > 1:
        log.info("%d ranks share each batch of %d pairs", ranks, config.train.batch_size)
    if earlier is None:
        folder = create_run_directory(config, prepared.facts, stack)
        log.info("run directory: %s", folder)
        return folder
    earlier.remark_on(note_resume(earlier.folder, config, prepared.facts, earlier.position.step))
    log.info("run directory: %s, resuming from step %d", earlier.folder, earlier.position.step)
    return earlier.folder


def standard_hooks(
    config: RunConfig, folder: Path, epochs: int, steps_done: int = 0, workers: int = 0
) -> list[Hook]:
    """Those that every run has."""
    return [
        TensorBoardHook(folder),
        ConsoleHook(config.train.steps, epochs, config.train.batch_size, steps_done, workers),
        PlateauHook(config, steps_done),
        SlowEpochHook(config.profile.window(config.train.steps, steps_done)),
    ]


def _optional_hooks(
    config: RunConfig, prepared: Prepared, folder: Path, device: torch.device, steps_done: int
) -> list[Hook]:
    try:
        hooks = [make_hook(kind, run_dir=folder, config=config) for kind in prepared.user_hooks]
    except FlowtrainError:
        release_if_unused(folder)
        raise
    if window := prepared.window:
        tools, clock = config.profile.tools, prepared.clock
        hooks.append(Guarded(WindowHook(tools, window, folder / "profile", clock, device, steps_done)))
    return hooks


@contextmanager
def _saying_how_to_go_on(folder: Path, loop: Loop) -> Iterator[None]:
    try:
        with explaining_memory_errors(IN_READING):
            yield
    except FlowtrainError as error:
        ranks, saved, path = loop.watch.ranks, loop.checkpoints.last_step, loop.checkpoints.last_path
        if not ranks.is_first:
            raise
        lines = [str(error)]
        if saved == loop.books.position.step:
            lines.append(f"Step {saved} is saved in {path}")
        elif saved is not None:
            lines.append(f"The previous checkpoint, of step {saved}, is kept: {path}")
        elif isinstance(error, OutOfMemoryError):
            release_if_unused(folder)
        if isinstance(error, StoppedError) or not (saved is None or isinstance(error, DivergedError)):
            program = "flowtrain" if ranks.count == 1 else "torchrun [the same options] -m flowtrain"
            lines.append(f"To go on: {program} train resume={shlex.quote(str(folder))}")
        error.args = ("\n".join(lines),)
        raise


def _split_into_epochs(config: LoopConfig, pairs: int, start: Position) -> list[range]:
    length = config.steps_per_epoch or -(-pairs // config.batch_size)
    first = start.open_epoch.first_step
    # The epoch under way may be longer already, if steps_per_epoch was lowered.
    starts = [first, *range(max(first + length, start.step), config.steps, length)]
    return [range(*ends) for ends in zip(starts, [*starts[1:], config.steps], strict=True)]
