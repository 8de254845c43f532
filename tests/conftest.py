import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


os.environ |= {  # No test may contact a tracking service, or report to its makers.
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def samples():
    """A folder of real pairs in the official layouts."""
    folder = os.environ.get("FLOWTRAIN_SAMPLES")
    if not folder:
        pytest.skip("FLOWTRAIN_SAMPLES is not set")
    return Path(folder)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and returns its exit code, output and error output."""
    from flowtrain.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def own_networks(tmp_path, monkeypatch):
    """Puts own_networks.py in the current folder. `own_networks(CLASS, ...)` gives a `model=` for a class."""
    shutil.copy(Path(__file__).with_name("own_networks.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if Path(path) != Path(__file__).parent])

    def choose(name, **arguments):
        (tmp_path / "net.yaml").write_text(json.dumps({"_target_": f"own_networks.{name}", **arguments}))
        return "model=net.yaml"

    yield choose
    sys.modules.pop("own_networks", None)


@pytest.fixture(scope="session")
def vision_python():
    """The Python of an environment that has torchvision, and flowtrain's dependencies."""
    python = os.environ.get("FLOWTRAIN_VISION_PYTHON")
    if not python:
        pytest.skip("FLOWTRAIN_VISION_PYTHON is not set")
    return Path(python).absolute()


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """It is built from the sdist, as a release's is."""
    folder, checkout = tmp_path_factory.mktemp("dist"), Path(__file__).parent.parent
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, checkout], check=True)
    [path] = folder.glob("*.whl")
    return path


@pytest.fixture
def installed(wheel, tmp_path, tmp_path_factory):
    """`installed(python)` installs the wheel outside the checkout, and returns a function like `cli`'s.

    That function runs the wheel's own `flowtrain` command in `tmp_path`.
    """

    def install(python=sys.executable):
        site = tmp_path_factory.mktemp("site")
        pip = [python, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", site, wheel], check=True)

        def run(*arguments):
            command = [site / "bin" / "flowtrain", *map(str, arguments)]
            environment = os.environ | {"PYTHONPATH": str(site)}
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            return done.returncode, done.stdout, done.stderr

        return run

    return install


def pytest_collection_finish():
    """All that has been imported stays alive, so spare the garbage collector from searching it again."""
    gc.freeze()
