"""Where the shipped configs and kernels are, and what a typed path means."""

import os
from pathlib import Path

PACKAGE_DIR = Path(__file__).resolve().parent
SOURCE_FOLDERS = ("flowtrain", "configs", "kernels")  # of a checkout


def resource_dir(name: str) -> Path:
    """`configs` or `kernels`: inside the package when installed, beside it in a checkout."""
    inside = PACKAGE_DIR / name
    return inside if inside.is_dir() else PACKAGE_DIR.parent / name


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expands `~`. A slip such as `~data/Sintel` stays as it is, to be reported as a missing file."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises there)
