"""What do the always-on clock, records and hooks cost, as a fraction of the default recipe's step?

The real loop runs twice in this process: with the training step, and with one that only names its phases.
Usage: python scripts/benchmark_timing.py [key=value ...]
"""

import io
import itertools
import json
import sys
import tempfile
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from flowtrain.cli.configuration import compose_config
from flowtrain.devices import choose_device
from flowtrain.hooks.hook_list import HookList
from flowtrain.hooks.loggers.choosing import LoggedRun
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.timelines import timeline_for
from flowtrain.profiling.usage import UsageMeter
from flowtrain.training.builders import build_standard_hooks
from flowtrain.training.config import RunConfig
from flowtrain.training.distributed.coordinator import Coordinator
from flowtrain.training.distributed.ranks import Ranks
from flowtrain.training.meter import Meter
from flowtrain.training.run import train
from flowtrain.training.state import TrainState
from flowtrain.training.step import StepMetrics
from flowtrain.training.trainer import Trainer

EPOCHS, STEPS = 20, 250
TARGET = 0.01


class Idle:
    """Stands in for the step, with its schedule, and for the checkpointer."""

    def __init__(self, device: torch.device) -> None:
        self._metrics = StepMetrics(*torch.tensor([1.0, 1.0, 2.0, 1.0], device=device))
        self.schedule = SimpleNamespace(last_rate=0.0)

    def __call__(self, raw: None, step: int, clock: PhaseClock) -> StepMetrics:
        for name in ("data_wait", "augmentation", "forward", "backward", "optimizer"):
            with clock.phase(name):
                pass
        return self._metrics

    def save(self, *_: Any) -> None:
        pass


def idle_step_seconds(config: RunConfig, folder: Path) -> float:
    device, state = choose_device(config.device), TrainState()
    idle: Any = Idle(device)
    batches: Any = itertools.repeat(None)
    clock, usage = PhaseClock(timeline_for(device)), UsageMeter(device)
    meter = Meter(state, config.train, clock, usage, lambda _: [], scales_loss=False)
    coordinator = Coordinator(Ranks(), state, 0, config.train.checkpoint_minutes)
    epoch_ends = [epoch * STEPS for epoch in range(1, EPOCHS + 1)]
    with closing(
        HookList(build_standard_hooks(config, LoggedRun(folder, {}, None, []), EPOCHS, 0), [])
    ) as hooks:
        trainer = Trainer(state, epoch_ends, batches, idle, None, idle, meter, coordinator, hooks)
        started = time.perf_counter()
        trainer.train(validate_first=False)
        return (time.perf_counter() - started) / (EPOCHS * STEPS)


def main() -> int:
    with (
        tempfile.TemporaryDirectory() as scratch,
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        short = ["train.steps=150", "train.steps_per_epoch=50", "validation.every=0", f"run_dir={scratch}"]
        config = compose_config("train", RunConfig, [*short, *sys.argv[1:]])
        last_epoch = (train(config) / "epochs.jsonl").read_text().splitlines()[-1]
        config.train.steps = EPOCHS * STEPS
        cost = idle_step_seconds(config, Path(scratch, "idle"))
    step = json.loads(last_epoch)["step_seconds"]["p50"]
    print(
        f"{1e6 * cost:.0f} us of a {1000 * step:.1f} ms step: {cost / step:.2%} (target: under {TARGET:.0%})"
    )
    return 0 if cost / step < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
