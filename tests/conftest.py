import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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


def pytest_collection_finish():
    """All that has been imported stays alive, so spare the garbage collector from searching it again."""
    gc.freeze()
