"""Keep a history's measurements, so that a later call measures only what is new."""

import hashlib
import json
import os
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from flowtrain.atomic import write_bytes
from flowtrain.compare.analysis.differences import packages
from flowtrain.compare.analysis.statistics import Interval
from flowtrain.compare.project.repository import Repository, Revision
from flowtrain.compare.project.sides import Settings
from flowtrain.errors import FlowtrainError
from flowtrain.ops.compiler import cache_folder
from flowtrain.profiling.provenance import cpu_name
from flowtrain.version import __version__

_VARIABLES = re.compile(r"(OMP|MKL|CUDA|CUBLAS|CUDNN|NCCL|PYTORCH|TORCH|MALLOC)_.*|PYTHONPATH|LD_PRELOAD")
_SCRIPTS = (".py", ".sh", ".yaml", ".yml", ".toml")


@dataclass
class Measurement:
    """What a history keeps of one commit's comparison with its parent."""

    commit: str
    subject: str
    parent: str  # or the last commit before it that runs
    verdict: str  # a comparison's, or "skipped"
    note: str = ""
    change: Interval | None = None
    parent_seconds: float | None = None  # of a step, or an epoch
    phase: str | None = None  # the one that holds most of a change
    places: Sequence[str] = ()  # the modules, functions and operators that hold much of it
    numerics: str | None = None
    first_tensor: str | None = None  # the first that differs, or why the numerics are not comparable
    is_stored: bool = False  # whether an earlier call measured it

    @property
    def in_brief(self) -> str:
        parts = [self.verdict, self.change.as_percent() if self.change else "", self.note]
        return ", ".join(filter(None, [*parts, "measured earlier" * self.is_stored]))


class HistoryCache:
    """A measurement serves again for the same commits, command, machine and packages."""

    def __init__(self, repository: Repository, settings: Settings, fresh: bool) -> None:
        folder = cache_folder()
        self._folder = folder and folder / "history"
        self._budget_seconds, self._fresh = settings.budget_seconds, fresh
        untracked = (repository.root / name for name in repository.untracked() if name.endswith(_SCRIPTS))
        named = (repository.folder / word for word in settings.command if word.endswith(_SCRIPTS))
        loose = [*untracked, *(path for path in named if not path.is_relative_to(repository.root))]
        program = shutil.which(settings.command[0]) if settings.command else sys.executable
        self._conditions = (
            replace(settings, budget_seconds=0, timeout_seconds=0),
            (__version__, platform.node(), cpu_name(), len(os.sched_getaffinity(0))),
            (repository.folder, program, shutil.which("python")),
            sorted((name, value) for name, value in os.environ.items() if _VARIABLES.fullmatch(name)),
            [path.read_bytes() for path in loose if os.path.isfile(path)],  # noqa: PTH113 (a word may be too long)
        )

    def read(self, parent: Revision, commit: Revision) -> Measurement | None:
        if self._fresh or not self._folder:
            return None
        with suppress(OSError, ValueError, KeyError, TypeError):  # it is then measured again
            stored = json.loads(self._path(self._folder, parent, commit).read_bytes())
            found = stored["measurement"]
            could_do_better = found["verdict"] == "inconclusive" and stored["budget"] < self._budget_seconds
            if not could_do_better and packages(stored["path"]) == stored["packages"]:
                change = found["change"] and Interval(**found["change"])
                return Measurement(**found | {"change": change, "is_stored": True})
        return None

    def write(self, parent: Revision, commit: Revision, found: Measurement, facts: dict[str, Any]) -> None:
        stored = {"measurement": asdict(found), "budget": self._budget_seconds}
        stored |= {"path": facts["path"], "packages": facts["packages"]}
        if self._folder:
            with suppress(FlowtrainError):  # a full cache must not cost the report
                write_bytes(self._path(self._folder, parent, commit), json.dumps(stored).encode())

    def _path(self, folder: Path, parent: Revision, commit: Revision) -> Path:
        identity = ascii((self._conditions, parent.commit, commit.commit))
        return folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
