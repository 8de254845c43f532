"""A throwaway repository, and commits with a known effect to plant in it."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from flowtrain.paths import PACKAGE_DIR, SOURCE_FOLDERS

Edit = tuple[str, str, str]  # a file, text that it holds once, and what replaces that
STEP = "flowtrain/training/step.py"
_IDENTITY = {
    f"GIT_{role}_{field}": "planted" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
}


class PlantedRepository:
    """Its first commit is `base`. The working tree stays at the latest commit."""

    def __init__(self, folder: Path, files: Mapping[str, str] | None = None) -> None:
        """It holds `files`, which are texts by name, or else flowtrain."""
        self.folder = folder
        for name, text in (files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        for name in () if files else SOURCE_FOLDERS:
            shutil.copytree(
                PACKAGE_DIR.parent / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        (folder / ".gitignore").write_text("__pycache__/\n" + (files or {}).get(".gitignore", ""))
        self.git("init", "--quiet")
        self.base = self.commit("The code as it is")

    def git(self, *arguments: str) -> str:
        environment = os.environ | _IDENTITY | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(
            ["git", *arguments], cwd=self.folder, env=environment, text=True
        ).strip()

    def edit(self, *edits: Edit) -> None:
        for name, old, new in edits:
            text = (self.folder / name).read_text()
            if old and text.count(old) != 1:
                raise ValueError(f"{name} holds {old!r} {text.count(old)} times")
            (self.folder / name).write_text(text.replace(old, new) if old else text + new)

    def commit(self, subject: str, *edits: Edit, parent: str | None = None) -> str:
        if parent:
            self.git("checkout", "--quiet", "--force", "--detach", parent)
        self.edit(*edits)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")


def comment(length: int = 1, file: str = STEP) -> Edit:
    return file, "", f"{'//' if file.startswith('kernels') else '#'} {'-' * length}\n"


def in_phase(phase: str, statement: str) -> Edit:
    """Runs the statement as a phase of the step begins."""
    line = f'        with clock.phase("{phase}"):\n'
    return STEP, line, f"{line}            {statement}\n"


def products(count: int) -> str:
    """Real work that changes no result."""
    return f"for _ in range({count}): torch.mm(torch.ones(128, 128), torch.ones(128, 128))"


WRONG_GRADIENT: Edit = (
    "kernels/cpu_passes.h",
    "block.run(scale, sums.at(",
    "block.run(scale * F(1.001), sums.at(",
)
SAVE_AFTER_THE_KERNEL: list[Edit] = [
    ("flowtrain/ops/correlation.py", "        _save_inputs(ctx, arguments)\n", ""),
    (
        "flowtrain/ops/correlation.py",
        "            return torch.ops.flowtrain.correlation.default.redispatch(keys, *arguments[:-1])\n",
        "            volume = torch.ops.flowtrain.correlation.default.redispatch(keys, *arguments[:-1])\n"
        "        _save_inputs(ctx, arguments)\n        return volume\n",
    ),
]
