"""A throwaway repository, and commits with a known effect to plant in it.

A commit in flowtrain only adds text at the start or the end of a file, so that it survives edits to the file.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from flowtrain.paths import PACKAGE_DIR, SOURCE_FOLDERS

Edit = tuple[str, str, str]  # a file, text that it holds once (or START or END), and the new text
START, END = "<start>", ""
TRAIN = "flowtrain/cli/train.py"  # every revision's `flowtrain train` imports it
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
            path = self.folder / name
            text = path.read_text() if path.exists() else ""
            if old == START:
                path.write_text(new + text)
            elif old == END:
                path.write_text(text + new)
            elif text.count(old) == 1:
                path.write_text(text.replace(old, new))
            else:
                raise ValueError(f"{name} holds {old!r} {text.count(old)} times")

    def commit(self, subject: str, *edits: Edit, parent: str | None = None) -> str:
        if parent:
            self.git("checkout", "--quiet", "--force", "--detach", parent)
        self.edit(*edits)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")


def comment(length: int = 1, file: str = TRAIN) -> Edit:
    return file, END, f"{'//' if file.startswith('kernels') else '#'} {'-' * length}\n"


_PHASE_HOOK = """
import sys, time, torch
def planted(event, arguments):
    if event == "flowtrain.phase" and arguments[0] == {phase!r}:
        {statement}
sys.addaudithook(planted)
"""


def in_phase(phase: str, statement: str) -> Edit:
    """Runs the statement whenever flowtrain's `train` announces this phase."""
    return TRAIN, END, _PHASE_HOOK.format(phase=phase, statement=statement)


def products(count: int) -> str:
    """Real work that changes no result."""
    return f"for _ in range({count}): torch.mm(torch.ones(128, 128), torch.ones(128, 128))"


_WRONG_ENTRY_POINT = """
#undef correlation_backward
extern "C" int correlation_backward(const void* bytes) {
  const int failed = exact_backward(bytes);
  const auto& call = *static_cast<const Backward<ELEMENT>*>(bytes);
  const i64 count = call.problem.batch * call.problem.channels * call.problem.height * call.problem.width;
  for (i64 n = 0; call.grad_first.data && n < count; ++n) call.grad_first.data[n] *= 1.001f;
  return failed;
}
"""
# Renames the CPU kernel's entry point, and wraps it in one that makes the first gradient 0.1% too large.
WRONG_GRADIENT: list[Edit] = [
    ("kernels/correlation_cpu.cpp", START, "#define correlation_backward exact_backward\n"),
    ("kernels/correlation_cpu.cpp", END, _WRONG_ENTRY_POINT),
]


def in_cuda_backward(statement: str) -> list[Edit]:
    """Runs C++ in every thread of the tiled backward kernel, where it can use the kernel's parameters.

    The kernel reads CUDA's `blockIdx` once, as it starts, so a macro of that name is the way in.
    """
    file = "kernels/cuda_tiled_backward.cuh"
    return [
        (file, START, f"#define blockIdx ([&] {{ {statement} }}(), blockIdx)\n"),
        (file, END, "#undef blockIdx\n"),
    ]
