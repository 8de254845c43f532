"""Runs a revision's own `train`, and stops it before each step until it is told to go on.

Protocol 1 is what this folder uses of a revision: `compose_config`, `train`, `Loop` with its fields,
`PhaseClock`, a batch that is a named tuple, a step's `loss`, and the run directory's files. A release
that changes these must raise COMPARE_PROTOCOL in flowtrain/version.py, and keep driving the earlier ones
from here.
"""

import gc
import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .channel import Channel
from .coverage import FilesUsed

if TYPE_CHECKING:
    from flowtrain.training.loop import Loop

PROTOCOL = 1


def run_trial(job: dict[str, Any], channel: Channel) -> None:
    """Never returns in the usual course: `compare` kills a trial when it has what it needs."""
    try:
        _train(job, channel)
    except BaseException as error:
        is_explained = any(kind.__name__ == "FlowtrainError" for kind in type(error).__mro__)
        is_explained |= isinstance(error, _UnfitRevisionError)
        channel.send({"error": str(error) if is_explained else traceback.format_exc(limit=-3).strip()})


class _UnfitRevisionError(Exception):
    pass


def _train(job: dict[str, Any], channel: Channel) -> None:
    checkout, environment = Path(job["checkout"]), dict(os.environ)
    files = FilesUsed(checkout) if job["kind"] == "inspection" else None
    _load_revision(checkout)
    from flowtrain.cli.configuration import compose_config
    from flowtrain.training.config import RunConfig
    from flowtrain.training.loop import Loop
    from flowtrain.training.run import train

    sets_environment = dict(os.environ) != environment
    config = compose_config("train", RunConfig, job["overrides"])
    settings = asdict(config)
    config.run_dir = job["run_dir"]
    if hasattr(config, "profile"):
        config.profile.tools = []
    if hasattr(config, "resume"):
        config.resume, config.train.checkpoint_minutes = None, None  # a save would fall in a timed step
    if job["kind"] == "epoch":
        config.train.untimed_steps = job["warmup"]
    else:
        config.train.steps = max(config.train.steps, job["steps"] + 1)
        config.train.workers = 0  # their queue would hide the reading from a few steps
        config.validation.every = 0
    run_epochs = Loop.run

    def run_in_turns(loop: Loop, epochs: list[range]) -> None:
        facts = json.loads((Path(job["run_dir"]) / "run.json").read_text())
        facts |= {"config": settings, "sets_environment": sets_environment}
        facts["steps_per_epoch"] = min(
            settings["train"]["steps"],
            config.train.steps_per_epoch or -(-facts["training_pairs"] // config.train.batch_size),
        )
        if job["kind"] == "epoch":
            _report_signs_of_life(loop, channel)
            channel.send(_record_of(loop, lambda: run_epochs(loop, epochs[:1])))
            channel.receive()
        commands: dict[str, Callable[..., Any]] = {
            "settle": lambda batches: _settle(loop, batches),
            "usage": lambda: asdict(loop.usage.read()),
        }
        if files:
            from .inspection import Inspection

            commands |= Inspection(loop, job).commands() | {"files_used": files.finish}
        _take_turns(loop, channel, facts, commands)
        run_epochs(loop, [range(config.train.steps)])

    Loop.run = run_in_turns  # type: ignore[method-assign, assignment]
    if files:
        files.watch_calls()
    train(config)
    raise _UnfitRevisionError("its training ended without running the steps")


def _load_revision(checkout: Path) -> None:
    sys.path.insert(0, str(checkout))
    from flowtrain import version

    if not Path(version.__file__).is_relative_to(checkout):
        raise _UnfitRevisionError(f"Python loads {version.__file__} in its place; uninstall that copy")
    protocol = getattr(version, "COMPARE_PROTOCOL", 1)  # the first releases fit it without saying so
    if protocol > PROTOCOL:
        raise _UnfitRevisionError(
            f"it needs compare protocol {protocol}, and this flowtrain has {PROTOCOL}; "
            "run compare from the newer revision"
        )


def _take_turns(loop: "Loop", channel: Channel, facts: Any, commands: dict[str, Callable[..., Any]]) -> None:
    """A turn runs from one step's start to the next, so that nothing in the loop goes untimed."""
    clock, begin_step = loop.clock, loop.clock.step
    started: tuple[float, float] | None = None

    def wait_for_turn(warmup: bool = False) -> Any:
        nonlocal started
        phases = clock.finish_epoch().phase_seconds  # waits for the device
        if started is None:
            channel.send(facts)
        else:
            seconds, cpu_seconds = time.perf_counter() - started[0], time.process_time() - started[1]
            phases["other"] += seconds - sum(phases.values())
            channel.send({"seconds": seconds, "cpu_seconds": cpu_seconds, "phase_seconds": phases})
        while (command := channel.receive())["do"] != "step":
            channel.send({"result": commands[command.pop("do")](**command)})
        clock.finish_epoch()  # drops the wait
        started = time.perf_counter(), time.process_time()
        return begin_step()

    clock.step = wait_for_turn  # type: ignore[method-assign]


def _record_of(loop: "Loop", run_epoch: Callable[[], None]) -> Any:
    loop.clock.finish_epoch()  # drops the run's set-up
    loop.usage.read()
    run_epoch()
    after_the_record = sum(loop.clock.finish_epoch().phase_seconds.values())
    record = json.loads(loop.records_path.read_text())
    record["phase_seconds"]["other"] += after_the_record
    return record


def _settle(loop: "Loop", batches: int) -> None:
    """Gets past what a run pays for only once, and would otherwise fall in the few timed steps."""
    for _ in range(batches):
        next(loop.batches)  # fills the reader's caches, such as the generator's textures
    # The first full collection takes as long as two steps, and any edit can move it in or out of them.
    gc.collect()
    gc.freeze()


def _report_signs_of_life(loop: "Loop", channel: Channel) -> None:
    """On the network's calls, which go on through validation, so that a long epoch is not a hang."""
    import torch

    last = 0.0

    def report(*_: Any) -> None:
        nonlocal last
        if not torch.compiler.is_compiling() and time.monotonic() > last + 0.5:
            last = time.monotonic()
            channel.send("alive")

    def begin_step(**options: Any) -> Any:
        report()  # a compiled or captured step calls no hook
        return step(**options)

    loop.trainer.model.register_forward_pre_hook(report)
    step, loop.clock.step = loop.clock.step, begin_step  # type: ignore[method-assign, assignment]
