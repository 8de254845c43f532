"""What a step is given, and how it reports."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch

Value = TypeVar("Value")


class Skipped(Exception):
    """This machine cannot run the step."""


@dataclass
class Bench:
    """A step raises if a result is wrong, and puts what it measures in `figures`."""

    is_rehearsal: bool
    folder: Path  # the step's own, and its working directory
    shared: Path  # of all steps
    figures: dict[str, Any] = field(default_factory=dict)
    targets: list[dict[str, Any]] = field(default_factory=list)

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if self.is_rehearsal else torch.device("cuda", 0)

    def pick(self, real: Value, *, rehearsal: Value) -> Value:
        return rehearsal if self.is_rehearsal else real

    def aim(
        self, name: str, measured: float, *, least: float | None = None, most: float | None = None
    ) -> None:
        """A target that depends on the GPU's speed. A rehearsal neither judges nor keeps it."""
        is_met = (least is None or measured >= least) and (most is None or measured <= most)
        limits = {key: limit for key, limit in (("least", least), ("most", most)) if limit is not None}
        self.targets.append({"name": name, "measured": measured, **limits, "met": is_met})

    def flowtrain(self, *arguments: object, codes: tuple[int, ...] = (0,), cwd: Path | None = None) -> str:
        """Runs a command on the bench's device, as a user would, and returns its output."""
        command = [sys.executable, "-m", "flowtrain", *map(str, arguments), f"device={self.device.type}"]
        result = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        print(result.stdout, flush=True)
        assert result.returncode in codes, f"`flowtrain {arguments[0]}` exited with {result.returncode}"
        return result.stdout


def put_on_python_path(*folders: Path) -> None:
    """For the processes that steps start."""
    paths = [*map(str, folders), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
