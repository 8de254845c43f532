import ast
import os
import subprocess
import sys
import zipfile

from tests.helpers import ROOT, TINY

# Each may import only from those after it.
LAYERS = ["cli", "compare", "training", "evaluation", "profiling", "data", "models", "ops"]


def test_a_folder_imports_only_from_those_below_it():
    for rank, layer in enumerate(LAYERS):
        above = tuple(f"flowtrain.{name}" for name in LAYERS[:rank])
        forbidden = above if layer == "cli" else (*above, "hydra", "omegaconf", "argparse")
        for path in (ROOT / "flowtrain" / layer).glob("*.py"):
            nodes = list(ast.walk(ast.parse(path.read_text())))
            modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
            modules += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
            assert not [module for module in modules if module.startswith(forbidden)], path


def test_a_wheel_built_from_the_sdist_trains_away_from_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    found = python("-c", "from flowtrain.paths import resource_dir as d; print(d('kernels'))")
    assert found.strip() == str((tmp_path / "site" / "flowtrain" / "kernels").resolve())
    assert "backend: cpu" in python("-m", "flowtrain", "train", *TINY, "train.steps=1", "run_dir=run")
    assert (tmp_path / "run" / "checkpoints" / "last.pt").exists()
    assert (tmp_path / "site" / "flowtrain" / "weights" / "pwcnet-small.pt").stat().st_size < 5e6
