"""What a side runs: the user's command, or flowtrain's own `train`. Both are watched in the same way."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from flowtrain.compare.repository import holds_flowtrain
from flowtrain.compare.sides import Settings, Side, SideError
from flowtrain.compare.trials import Launcher, Trial
from flowtrain.profiling.provenance import cpu_name

# Replacing sys.path[0] keeps the current directory's flowtrain out.
_RUN_A_REVISION = (
    "import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module('flowtrain', run_name='__main__')"
)
_PYTHON = re.compile(r"python[\d.]*")


class Script:
    """The user's command, in the side's copy of their project."""

    def __init__(self, launcher: Launcher, settings: Settings) -> None:
        self.launcher, self.settings = launcher, settings

    def prepare(self, sides: Sequence[Side]) -> None:
        """Called once, before the sides' first trials."""

    @contextmanager
    def start(self, side: Side, steps: int | None, **job: Any) -> Iterator[Trial]:
        """The trial will be asked for at most `steps`. With None it runs as the user would run it."""
        side.copy.reset()
        job.setdefault("keeps_heap", True)  # flowtrain's own train sees to that itself
        with self.launcher.start(side, self._command(side), side.copy.working_folder, **job) as trial:
            yield trial

    def facts(self, trial: Trial, seen: dict[str, Any]) -> dict[str, Any]:
        """For the report, from what the watcher has `seen`."""
        gpu = {"name": seen["gpu"]} if seen["gpu"] else None
        return {
            "device": seen["device"],
            "backend": None,
            "kernel_hash": None,
            "steps_per_epoch": seen["steps_per_epoch"],
            "config": {},
            "versions": {"python": seen["python"], "torch": seen["torch"]},
            "hardware": {"cpu": cpu_name(), "threads": seen["threads"], "ranks": seen["ranks"], "gpu": gpu},
        }

    def _command(self, side: Side) -> list[str]:
        program, *words = (_led_to_the_copy(word, side) for word in [*self.settings.command, *side.arguments])
        if side.python and _PYTHON.fullmatch(Path(program).name):
            program = str(side.python)
        elif "/" in program and not (side.copy.working_folder / program).exists():
            program = str(side.copy.project.folder / program)  # such as .venv/bin/python
        return [program, *words]


class OwnTraining(Script):
    """A revision's `flowtrain train`. It writes only to its run directory, so it runs in the current one."""

    def prepare(self, sides: Sequence[Side]) -> None:
        with ExitStack() as stack:
            shown = [stack.enter_context(self._train(side, ["--show-config"])) for side in sides]
            outputs = {trial.side.name: trial.run_to_its_end() for trial in shown}
        # Warnings may come first.
        self._configs = {
            name: yaml.safe_load(re.split(r"(?m)^(?=(?!warning)\w+:)", text, maxsplit=1)[-1])
            for name, text in outputs.items()
        }

    @contextmanager
    def start(self, side: Side, steps: int | None, **job: Any) -> Iterator[Trial]:
        # A checkpoint or a validation would fall in a timed step.
        keys = [
            "run_dir=" + json.dumps(str(self.run_dir(side)), ensure_ascii=False),
            "profile.tools=[]",
            "train.checkpoint_minutes=null",
        ]
        if steps is None:
            keys.append("train.untimed_steps=2")
        else:
            length = max(self._configs[side.name]["train"]["steps"], steps + 1)
            keys += [f"train.steps={length}", f"train.steps_per_epoch={length}"]
            keys += ["validation.every=0", "train.untimed_steps=0"]
        side.copy.reset()
        with self._train(side, keys, **job) as trial:
            yield trial

    def run_dir(self, side: Side) -> Path:
        return side.copy.root / "measured-run"

    def facts(self, trial: Trial, seen: dict[str, Any]) -> dict[str, Any]:
        run, config = (
            json.loads((self.run_dir(trial.side) / "run.json").read_text()),
            self._configs[trial.side.name],
        )
        train = config["train"]
        epoch = train["steps_per_epoch"] or -(-run["training_pairs"] // train["batch_size"])
        facts = {name: run[name] for name in ("device", "backend", "kernel_hash", "versions", "hardware")}
        return facts | {"steps_per_epoch": min(train["steps"], epoch), "config": config}

    @contextmanager
    def _train(self, side: Side, keys: list[str], **job: Any) -> Iterator[Trial]:
        if not holds_flowtrain(side.copy.root):
            raise SideError(
                side, "holds no flowtrain. To measure your own script, end with: -- python train.py"
            )
        command = [str(side.python or sys.executable), "-c", _RUN_A_REVISION, str(side.copy.root), "train"]
        command += [*self.settings.overrides, *side.arguments, "resume=null", *keys]
        with self.launcher.start(side, command, Path.cwd(), **job) as trial:
            yield trial


def _led_to_the_copy(word: str, side: Side) -> str:
    """An absolute path into the project would give both sides the user's working tree."""
    copy = side.copy

    def lead(found: re.Match[str]) -> str:
        inside = Path(found[0]).relative_to(copy.project.root)
        is_own = not copy.is_shared(Path(found[0])) and ".." not in inside.parts
        return f"{copy.root}{found[1]}" if is_own else found[0]

    return re.sub(
        rf"(?<![^\s=:'\"]){re.escape(str(copy.project.root))}((?:/[^\s:;'\"]*)?)(?![^\s:;'\"])", lead, word
    )
