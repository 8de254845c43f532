"""What a side runs: the user's command, or flowtrain's own `train`. Both are watched in the same way."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from flowtrain.compare.processes.launcher import Launcher
from flowtrain.compare.processes.watched import WatchedProcess
from flowtrain.compare.project.repository import holds_flowtrain
from flowtrain.compare.project.sides import Settings, Side, SideError
from flowtrain.profiling.provenance import cpu_name

# Replacing sys.path[0] keeps the current directory's flowtrain out.
_RUN_A_REVISION = (
    "import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module('flowtrain', run_name='__main__')"
)


@dataclass
class Script:
    """The user's command, which runs in the side's copy of their project."""

    launcher: Launcher
    settings: Settings

    def start(self, side: Side, steps: int | None, **job: Any) -> AbstractContextManager[WatchedProcess]:
        """The process will be asked for at most `steps`. With None it runs as the user would run it."""
        side.copy.reset()
        program, *words = map(side.copy.redirect, [*self.settings.command, *side.arguments])
        if side.python and re.fullmatch(r"python[\d.]*", Path(program).name):
            program = str(side.python)
        elif "/" in program and not (side.copy.working_folder / program).exists():
            program = str(side.copy.project.folder / program)  # such as .venv/bin/python
        job.setdefault("keeps_heap", True)  # flowtrain's own train sees to that itself
        return self.launcher.start(side, [program, *words], side.copy.working_folder, **job)

    def facts(self, side: Side, seen: dict[str, Any]) -> dict[str, Any]:
        """What the report says about a side. `seen` is the watcher's description of it."""
        facts = {name: seen[name] for name in ("device", "steps_per_epoch", "versions")}
        hardware = {"cpu": cpu_name(), **seen["hardware"]}
        return facts | {"backend": None, "kernel_hash": None, "config": {}, "hardware": hardware}


class OwnTraining(Script):
    """A revision's `flowtrain train`. It writes only to its run directory, so it runs in the current one."""

    def __init__(self, launcher: Launcher, settings: Settings, sides: Sequence[Side]) -> None:
        super().__init__(launcher, settings)
        self._configs = {}
        with ExitStack() as stack:
            for process in [stack.enter_context(self._train(side, ["--show-config"])) for side in sides]:
                # Warnings may come before the config.
                text = re.split(r"(?m)^(?=(?!warning)\w+:)", process.run_to_its_end(), maxsplit=1)[-1]
                self._configs[process.side.name] = yaml.safe_load(text)

    def start(self, side: Side, steps: int | None, **job: Any) -> AbstractContextManager[WatchedProcess]:
        # No profiler, checkpoint or validation may fall in a timed step.
        keys = ["profile.tools=[]", "train.checkpoint_minutes=null"]
        keys.append("run_dir=" + json.dumps(str(self.run_dir(side)), ensure_ascii=False))
        if "logger" in self._configs[side.name]:  # An old revision would refuse the key.
            keys.append("logger=[]")
        if steps is None:
            keys.append("train.untimed_steps=2")
        else:
            length = max(self._configs[side.name]["train"]["steps"], steps + 1)
            keys += [f"train.steps={length}", f"train.steps_per_epoch={length}"]
            keys += ["validation.every=0", "train.untimed_steps=0"]
        side.copy.reset()
        return self._train(side, keys, **job)

    def run_dir(self, side: Side) -> Path:
        return side.copy.root / "measured-run"

    def facts(self, side: Side, seen: dict[str, Any]) -> dict[str, Any]:
        run = json.loads((self.run_dir(side) / "run.json").read_text())
        train = self._configs[side.name]["train"]
        epoch = train["steps_per_epoch"] or -(-run["training_pairs"] // train["batch_size"])
        facts = {name: run[name] for name in ("device", "backend", "kernel_hash", "versions", "hardware")}
        return facts | {"steps_per_epoch": min(train["steps"], epoch), "config": self._configs[side.name]}

    def _train(self, side: Side, keys: list[str], **job: Any) -> AbstractContextManager[WatchedProcess]:
        if not holds_flowtrain(side.copy.root):
            advice = "To measure your own script, end with: -- python train.py"
            if self.settings.overrides:
                command = ["flowtrain", "train", *self.settings.overrides]
                advice = f"To measure your own parts, end with: -- {shlex.join(command)}"
            raise SideError(side, f"holds no flowtrain. {advice}")
        command = [str(side.python or sys.executable), "-c", _RUN_A_REVISION, str(side.copy.root), "train"]
        command += [*self.settings.overrides, *side.arguments, "resume=null", *keys]
        return self.launcher.start(side, command, Path.cwd(), **job)
