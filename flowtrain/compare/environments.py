"""The variables that a side's command starts with, and the packages that it finds."""

import os
import shlex
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from flowtrain.compare import watcher
from flowtrain.compare.sides import Side

_SITECUSTOMIZE = """import os
from flowtrain_watcher.start import start
start(os.path.dirname(__file__))
"""
_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed")
_LONGEST_SOCKET_FOLDER = 64  # loader workers put sockets in TMPDIR, and their paths hold 108 bytes


def install_watcher(scratch: Path) -> None:
    source, ignore = Path(watcher.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, scratch / "watch" / "flowtrain_watcher", ignore=ignore)
    (scratch / "watch" / "sitecustomize.py").write_text(_SITECUSTOMIZE)


def variables(side: Side, scratch: Path, folder: Path) -> dict[str, str]:
    """`folder` is this one run's."""
    found, watch = dict(os.environ), str(scratch / "watch")
    path = os.pathsep.join([*([str(side.python.parent)] if side.python else []), *os.get_exec_path()])
    found["PATH"] = f"{_make_launchers(folder / 'bin', path, side.python, watch)}{os.pathsep}{path}"
    found["PYTHONPATH"] = os.pathsep.join(filter(None, [watch, found.get("PYTHONPATH")]))
    found["PYTHONUNBUFFERED"] = "1"  # or its last lines would die with it
    found.pop("PYTHONDONTWRITEBYTECODE", None)  # or every round would compile torch again
    found.setdefault("TORCHINDUCTOR_CACHE_DIR", str(scratch / "inductor"))  # which would go with TMPDIR
    # torch keeps one build for each extension's name, so the sides would share it.
    found["TORCH_EXTENSIONS_DIR"] = str(scratch / f"extensions-{side.name}")
    if len(os.fsencode(folder / "t")) <= _LONGEST_SOCKET_FOLDER:
        (folder / "t").mkdir()
        found["TMPDIR"] = str(folder / "t")  # a killed process cannot remove its own files
    return found


def _make_launchers(folder: Path, path: str, python: Path | None, watch: str) -> Path:
    """They put the watcher back after a wrapper's `export PYTHONPATH=.`, and lead to the side's Python."""
    folder.mkdir()
    for name in _LAUNCHERS:
        if real := python if python and name.startswith("python") else shutil.which(name, path=path):
            (folder / name).write_text(
                f'#!/bin/sh\nexport PYTHONPATH={shlex.quote(watch)}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'
                f'exec {shlex.quote(str(Path(real).absolute()))} "$@"\n',
                errors="surrogateescape",
            )
            (folder / name).chmod(0o700)
    return folder


def packages(path: Sequence[str]) -> dict[str, str]:
    """The version of each that a Python with this sys.path would import."""
    found: dict[str, str] = {}
    for package in metadata.distributions(path=list(path)):
        if "Name" in (about := package.metadata):
            found.setdefault(about["Name"].lower().replace("_", "-"), about["Version"])
    return dict(sorted(found.items()))
