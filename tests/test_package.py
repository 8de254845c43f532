import ast
import os
import subprocess
import sys
import zipfile
from importlib.util import resolve_name

from tests.helpers import ROOT, TINY

PACKAGE = ROOT / "flowtrain"
# Each may import only from those after it. The package's loose modules, such as errors.py, are below all.
LAYERS = [
    "cli",
    "config",
    "compare",
    "training",
    "hooks",
    "evaluation",
    "profiling",
    "data",
    "models",
    "compat",
    "ops",
]


def imported_names(path):
    """In full, so that `from flowtrain import cli` and `from .. import cli` both give flowtrain.cli."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_every_folder_has_a_place_among_the_layers():
    assert {path.parent.name for path in PACKAGE.glob("*/*.py")} == set(LAYERS)


def test_a_folder_imports_only_from_those_below_it():
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py", PACKAGE / "__main__.py"}:
        folder = file.relative_to(PACKAGE).parts[0]
        above = LAYERS[: LAYERS.index(folder)] if folder in LAYERS else LAYERS
        forbidden = [f"flowtrain.{name}." for name in above]
        forbidden += (
            [] if folder in ("cli", "config", "targets.py") else ["hydra.", "omegaconf.", "argparse."]
        )
        assert not [name for name in imported_names(file) if f"{name}.".startswith(tuple(forbidden))], file


def test_a_wheel_built_from_the_sdist_trains_away_from_the_checkout(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    found = python("-c", "from flowtrain.paths import resource_dir as d; print(d('kernels'))")
    assert found.strip() == str((tmp_path / "site" / "flowtrain" / "kernels").resolve())
    assert "backend: cpu" in python("-m", "flowtrain", "train", *TINY, "train.steps=1", "run_dir=run")
    assert (tmp_path / "run" / "checkpoints" / "last.pt").exists()
    for name in ("flowtrain-base", "pwcnet-small"):
        assert (tmp_path / "site" / "flowtrain" / "weights" / f"{name}.pt").stat().st_size < 5e6
