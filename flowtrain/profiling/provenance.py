"""What ran, and on what: enough to say later how two runs differed."""

import hashlib
import json
import os
import platform
import subprocess
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2
import psutil
import torch

from flowtrain.devices import usable_cores
from flowtrain.ops.backends import kernel_hash
from flowtrain.paths import PACKAGE_DIR, SOURCE_FOLDERS
from flowtrain.version import __version__

_PACKAGES = ("numpy", "hydra-core", "omegaconf", "tensorboard", "cupy", "cupy-cuda12x", "cupy-cuda13x")
_SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp")
_NOT_HIDDEN = (".", ":(exclude,glob)**/.*", ":(exclude,glob)**/.*/**")  # such as a tracked .env
_configs_read: deque[Callable[[], Iterable[Path]]] = deque(maxlen=32)  # far more than one command needs


def describe_machine(device: torch.device, backend: str) -> dict[str, Any]:
    gpu = None
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        gpu = {
            "name": properties.name,
            "memory_bytes": properties.total_memory,
            "capability": f"{properties.major}.{properties.minor}",
        }
    return {
        "versions": {
            "flowtrain": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version() if gpu else None,
            "opencv": cv2.__version__,
            **{name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)},
        },
        "hardware": {
            "host": platform.node(),
            "platform": platform.platform(),
            "cpu": cpu_name(),
            "cpu_capability": torch.backends.cpu.get_cpu_capability(),
            "cores": usable_cores(),
            "threads": torch.get_num_threads(),
            "memory_bytes": psutil.virtual_memory().total,
            "gpu": gpu,
        },
        "device": str(device),
        "backend": backend,
        "kernel_hash": kernel_hash(backend),
    }


def note_configs_read(list_them: Callable[[], Iterable[Path]]) -> None:
    """Hydra is slow to list the files, so `list_them` is called only if some config is uncommitted."""
    _configs_read.append(cache(list_them))


def describe_source(checkout: Path = PACKAGE_DIR.parent) -> tuple[dict[str, Any], bytes]:
    """The commit of flowtrain's own code, and a patch of the changes made to it since."""
    # Git would also find a repository that merely holds the virtual environment.
    commit = _git(checkout, "rev-parse", "--verify", "HEAD") if (checkout / ".git").exists() else b""
    if not commit:
        return {"commit": _installed_commit(), "dirty": None}, b""
    diff = "diff", "--binary", "--no-ext-diff", "--no-color", "--src-prefix=a/", "--dst-prefix=b/"
    patch = _git(checkout, *diff, "--no-renames", "--diff-filter=a", "HEAD", "--", *_NOT_HIDDEN)
    untracked = _git(checkout, "ls-files", "-z", "--others", "--exclude-standard", "--", *SOURCE_FOLDERS)
    added = _git(checkout, "diff", "-z", "--name-only", "--no-renames", "--diff-filter=A", "HEAD")
    for name in filter(None, (untracked + added).split(b"\0")):
        if _is_part_of_the_run(checkout, Path(os.fsdecode(name))):
            patch += _git(checkout, *diff, "--no-index", "--", "/dev/null", name)
    return {"commit": commit.decode().strip(), "dirty": bool(patch)}, patch


def describe_own_code(names: Iterable[str]) -> dict[str, str]:
    """A hash of each of the user's imported modules: those in the current folder, or in a package of `names`.

    Installed packages are left out, even if the virtual environment lies in the current folder.
    """
    packages, hashes = {name.partition(".")[0] for name in names}, {}
    here, foreign = Path.cwd(), (PACKAGE_DIR, Path(sysconfig.get_path("stdlib")))
    for name, module in sys.modules.copy().items() if packages else ():
        path = str(getattr(module, "__dict__", {}).get("__file__"))
        if not path.endswith(".py") or "/site-packages/" in path or "/dist-packages/" in path:
            continue  # on the text, since making a Path for each of torch's modules is slow
        file = Path(path)
        is_own = file.is_relative_to(here) or name.partition(".")[0] in packages
        if is_own and not any(map(file.is_relative_to, foreign)) and file.is_file():
            hashes[name] = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    return dict(sorted(hashes.items()))


def _is_part_of_the_run(checkout: Path, name: Path) -> bool:
    """Is this uncommitted file source, or a config that was read? Others may hold secrets or data."""
    is_hidden = any(part.startswith(".") for part in name.parts)
    is_source = name.suffix in _SOURCE_SUFFIXES and name.parts[0] != "configs" and not is_hidden
    if name.suffix.lower() not in (".yaml", ".yml"):
        return is_source
    read = (path.resolve() for list_them in reversed(_configs_read) for path in list_them())
    return (checkout / name).resolve() in read


def _git(checkout: Path, *arguments: str | bytes) -> bytes:
    try:
        return subprocess.run(["git", *arguments], cwd=checkout, capture_output=True, check=False).stdout
    except OSError:
        return b""


def _installed_commit() -> str | None:
    """pip notes the commit when it installs from a git URL."""
    for found in metadata.distributions(name="flowtrain", path=[str(PACKAGE_DIR.parent)]):
        return json.loads(found.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
    return None


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
