"""What ran, and on what: enough to say later how two runs differed."""

import json
import platform
import subprocess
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
            "cpu": _cpu_name(),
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


def describe_source(checkout: Path = PACKAGE_DIR.parent) -> tuple[dict[str, Any], bytes]:
    """The commit of flowtrain's own code, and a patch of the changes made to it since."""
    # Git would also find a repository that merely holds the virtual environment.
    commit = _git(checkout, "rev-parse", "--verify", "HEAD") if (checkout / ".git").exists() else b""
    if not commit:
        return {"commit": _installed_commit(), "dirty": None}, b""
    diff = "diff", "--binary", "--no-ext-diff", "--no-color", "--src-prefix=a/", "--dst-prefix=b/"
    patch = _git(checkout, *diff, "HEAD")
    # Only source folders: other untracked files may be data or runs.
    new_files = _git(checkout, "ls-files", "-z", "--others", "--exclude-standard", "--", *SOURCE_FOLDERS)
    for name in filter(None, new_files.split(b"\0")):
        patch += _git(checkout, *diff, "--no-index", "--", "/dev/null", name)
    return {"commit": commit.decode().strip(), "dirty": bool(patch)}, patch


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


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
