"""Runs steps in processes of their own, since a CUDA fault spoils all later work in a process."""

import json
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil
import torch

from flowtrain.devices import usable_cores
from lib.gpu.bench import Bench, Skipped
from lib.gpu.rehearsal import stand_in_for_a_gpu

Outcome = dict[str, Any]
_LOG_LINES = 25


@dataclass(frozen=True)
class Step:
    run: Callable[[Bench], None]
    seconds: float  # after which it counts as hung
    is_timed: bool = False  # it then has the machine to itself


class _Running:
    def __init__(self, step: Step, bench: Bench, threads: int) -> None:
        self.step, self._folder, self.started = step, bench.folder, time.monotonic()
        self._folder.mkdir()
        # Forked, so that torch is imported once. This process therefore never touches the GPU.
        self.process = multiprocessing.get_context("fork").Process(target=_work, args=(step, bench, threads))
        self.process.start()

    def end(self) -> Outcome | None:
        """None if it had not finished. Nothing that it started outlives it."""
        has_ended = not self.process.is_alive()
        with suppress(psutil.Error):
            own = psutil.Process(self.process.pid)
            for process in [*own.children(recursive=True), own]:
                with suppress(psutil.Error):
                    process.kill()
        self.process.join()
        seconds, path = time.monotonic() - self.started, self._folder / "outcome.json"
        if has_ended and path.exists():
            outcome = json.loads(path.read_text())
        elif has_ended:
            outcome = {"status": "failed", "why": f"its process died with exit code {self.process.exitcode}"}
        elif seconds >= self.step.seconds:
            outcome = {"status": "failed", "why": f"it did not end within {self.step.seconds:.0f} s"}
        else:
            return None
        if outcome["status"] == "failed" and "targets" not in outcome:
            outcome["log"] = (self._folder / "log").read_text(errors="replace").splitlines()[-_LOG_LINES:]
        return {**outcome, "seconds": seconds}


def run_steps(
    steps: Mapping[str, Step], is_rehearsal: bool, scratch: Path, deadline: float
) -> Iterator[tuple[str, Outcome]]:
    """They start in order, and are yielded as they end. Those that the deadline cuts off are left out."""
    waiting, running = dict(steps), dict[str, _Running]()
    # A rehearsal's steps are all the host's work, and its times are thrown away.
    most = usable_cores() if is_rehearsal else max(1, usable_cores() * 3 // 4)

    def may_start(step: Step) -> bool:
        is_any_timed = any(one.is_timed for one in (step, *(other.step for other in running.values())))
        return not running or (len(running) < most and (is_rehearsal or not is_any_timed))

    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and may_start(waiting[name := next(iter(waiting))]):
                step, bench = waiting.pop(name), Bench(is_rehearsal, scratch / name, scratch)
                running[name] = _Running(step, bench, 0 if step.is_timed and not is_rehearsal else 1)
            wait([one.process.sentinel for one in running.values()], timeout=0.2)
            for name, one in list(running.items()):
                is_over = not one.process.is_alive() or time.monotonic() > one.started + one.step.seconds
                if is_over and (outcome := running.pop(name).end()):
                    yield name, outcome
    finally:
        for one in running.values():
            one.end()


def _work(step: Step, bench: Bench, threads: int) -> None:
    """`threads` is 0 for torch's own choice."""
    os.chdir(bench.folder)
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    if threads:
        torch.set_num_threads(threads)
        os.environ["OMP_NUM_THREADS"] = str(threads)
    torch.manual_seed(0)
    outcome: Outcome = {"status": "passed"}
    try:
        if bench.is_rehearsal:
            stand_in_for_a_gpu()
        step.run(bench)
        if bench.targets and not bench.is_rehearsal:
            outcome["targets"] = bench.targets
            if missed := [target["name"] for target in bench.targets if not target["met"]]:
                outcome |= {"status": "failed", "why": f"short of the target: {'; '.join(missed)}"}
    except Skipped as why:
        outcome = {"status": "skipped", "why": str(why)}
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        outcome = {"status": "failed", "why": f"{type(error).__name__}: {first_line}"}
    if bench.figures and not bench.is_rehearsal:
        outcome["figures"] = bench.figures
    (bench.folder / "outcome.json").write_text(json.dumps(outcome))
