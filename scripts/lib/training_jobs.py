"""Start `flowtrain train` as a real process, and read what its run must agree on with another's."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

_PATIENCE_SECONDS = 180


class Job:
    """As a context, it leaves no process behind. `torchrun` holds that launcher's options."""

    def __init__(self, overrides: Sequence[str], torchrun: Sequence[str] = ()) -> None:
        launcher = ["-m", "torch.distributed.run", *torchrun] if torchrun else []
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = psutil.Popen(
            [sys.executable, *launcher, "-m", "flowtrain", "train", *overrides],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            env=os.environ | ({"GLOO_SOCKET_IFNAME": _loopback()} if torchrun else {}),
        )

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(psutil.Error):
            for child in self.process.children(recursive=True):  # torchrun gives each rank its own session
                child.kill()
        with suppress(ProcessLookupError, PermissionError):
            self.signal_all(signal.SIGKILL)
        self.process.wait()
        self._output.close()

    def signal_all(self, number: int) -> None:
        """As a terminal or a scheduler does: the loader workers get it too."""
        os.killpg(self.process.pid, number)

    def output(self) -> str:
        self._output.seek(0)
        return self._output.read()

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline or (self.process.poll() is not None and not condition()):
                raise RuntimeError(f"the run did not get there:\n{self.output()}")
            time.sleep(0.005)

    def finish(self, code: int = 0) -> str:
        """Returns the output."""
        self.wait_until(lambda: self.process.poll() is not None)
        if self.process.returncode != code:
            raise RuntimeError(f"exit code {self.process.returncode}, not {code}:\n{self.output()}")
        return self.output()


def run_to_the_end(overrides: Sequence[str], torchrun: Sequence[str] = ()) -> str:
    with Job(overrides, torchrun) as job:
        return job.finish()


def on_loopback(nodes: int, ranks_each: int) -> list[str]:
    """torchrun's options, for each of the nodes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--local-addr=127.0.0.1"]
    return [f"--nnodes={nodes}", f"--nproc-per-node={ranks_each}", *meeting]


def _loopback() -> str:
    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def checkpoint_of(run: Path, name: str = "last.pt") -> dict[str, Any]:
    return dict(torch.load(run / "checkpoints" / name, weights_only=True))


def records_of(run: Path) -> list[dict[str, Any]]:
    path = run / "epochs.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def outcome_of(run: Path) -> dict[str, Any]:
    """All that a run has stored but its times, with the curves as TensorBoard shows them."""
    last, best = (
        checkpoint_of(run),
        checkpoint_of(run, "best.pt") if (run / "checkpoints/best.pt").exists() else None,
    )
    events = EventAccumulator(str(run), {"scalars": 0, "images": 0}).Reload()
    tags = events.Tags()
    learned = [tag for tag in tags["scalars"] if tag.startswith(("train/", "validation/"))]
    figures = ("epoch", "step", "steps", "pairs", "train", "validation", "skipped_steps", "skipped_pairs")
    return {
        "weights": _as_bytes(last["model"]),
        "optimizer": _as_bytes(last["optimizer"]["state"]),
        "loss": _as_bytes(last.get("loss")),
        "schedule": (last.get("schedule"), last["optimizer"]["param_groups"]),
        "loss scaler": _as_bytes(last["loss_scaler"]),
        "best": best and (best["step"], last["best_validation_epe"], _as_bytes(best["model"])),
        "records": [{key: record[key] for key in figures} for record in records_of(run)],
        "curves": {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in learned},
        "timing curves": [point.step for point in events.Scalars("phase_seconds/forward")],
        "pictures": {tag: [point.step for point in events.Images(tag)] for tag in tags["images"]},
    }


def differences(run: Path, other: Path, killed_at_random: bool = False) -> list[str]:
    """A kill between an epoch's TensorBoard points and its record makes the resume write them again."""
    ours, theirs = outcome_of(run), outcome_of(other)
    if killed_at_random:
        ours["timing curves"] = _without_repeats(ours["timing curves"])
        ours["pictures"] = {tag: _without_repeats(steps) for tag, steps in ours["pictures"].items()}
        for tag in (tag for tag in ours["curves"] if tag.startswith("validation/")):
            ours["curves"][tag] = _without_repeats(ours["curves"][tag])
    return [name for name in ours if ours[name] != theirs[name]]


def _without_repeats(points: list[Any]) -> list[Any]:
    return [point for point, _ in itertools.groupby(points)]


def _as_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_bytes, value))
    return value.numpy().tobytes() if isinstance(value, torch.Tensor) else value
