"""What do the always-on clock, records and hooks cost, as a share of the default recipe's step?

The real loop runs twice in this process: with the training step, and with one that only names its phases.
Usage: python scripts/benchmark_timing.py [key=value ...]
"""

import io
import itertools
import json
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch

from flowtrain.cli.configuration import compose_config
from flowtrain.devices import choose_device
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.timelines import timeline_for
from flowtrain.profiling.usage import UsageMeter
from flowtrain.training.config import RunConfig
from flowtrain.training.run import standard_hooks, train
from flowtrain.training.step import StepFigures
from flowtrain.training.trainer import Loop

EPOCHS, STEPS = 20, 250
TARGET = 0.01


class Idle:
    """Stands in for the step and for the checkpoints."""

    def __init__(self, device: torch.device) -> None:
        self._figures = StepFigures(*torch.tensor([1.0, 1.0, 2.0, 1.0], device=device))

    def __call__(self, raw: None, step: int, clock: PhaseClock) -> StepFigures:
        for name in ("data_wait", "augmentation", "forward", "backward", "optimizer"):
            with clock.phase(name):
                pass
        return self._figures

    def learning_rate(self, step: int) -> float:
        return 0.0

    def save(self, *_: Any) -> None:
        pass


def idle_step_seconds(config: RunConfig, folder: Path) -> float:
    device = choose_device(config.device)
    idle: Any = Idle(device)
    batches: Any = itertools.repeat(None)
    hooks = standard_hooks(config, folder, EPOCHS)
    clock, usage = PhaseClock(timeline_for(device)), UsageMeter(device)
    loop = Loop(config, idle, batches, None, idle, folder / "idle.jsonl", clock, usage, hooks)
    started = time.perf_counter()
    loop.run([range(n * STEPS, (n + 1) * STEPS) for n in range(EPOCHS)])
    for hook in hooks:
        hook.close()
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
        cost = idle_step_seconds(config, Path(scratch))
    step = json.loads(last_epoch)["step_seconds"]["p50"]
    print(
        f"{1e6 * cost:.0f} us of a {1000 * step:.1f} ms step: {cost / step:.2%} (target: under {TARGET:.0%})"
    )
    return 0 if cost / step < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
