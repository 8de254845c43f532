import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from lib.planted_commits import PlantedRepository

from flowtrain.compare.measuring.harness import open_harness
from flowtrain.compare.processes.launcher import Launcher
from flowtrain.compare.project.repository import WORKING_TREE, Repository
from flowtrain.compare.project.sides import Settings
from tests.compare.scripts import FILES
from tests.helpers import TINY, write_dataset


@pytest.fixture
def planted(tmp_path):
    return PlantedRepository(tmp_path / "a clone, é")


@pytest.fixture
def project(tmp_path):
    return PlantedRepository(tmp_path / "my project, é", FILES)


@pytest.fixture
def harness(project, leftovers):
    """Opens one between the project's last commit and its working tree."""

    @contextmanager
    def open_one(*command, **settings):
        settings = Settings(command=[*command] or [sys.executable, "train.py"], **settings)
        repository = Repository(project.folder, is_flowtrain=False)
        revisions = repository.resolve("HEAD"), WORKING_TREE
        with (
            Launcher(settings.timeout_seconds) as launcher,
            open_harness(launcher, repository, revisions, settings) as one,
        ):
            yield one

    return open_one


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """On files, since the generator takes seconds to make its textures in each process."""
    root = write_dataset(tmp_path_factory.mktemp("chairs"), "chairs")
    return [*TINY, "data=chairs", f"data.root={root}"]


@pytest.fixture
def leftovers(monkeypatch, tmp_path):  # tmp_path must be made first, or it would lie within `folder`
    """Lists the processes and files of the comparisons that a test has made, and expects none at its end."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)

        def find():
            processes = psutil.process_iter(["cmdline", "cwd"])
            running = [one for one in processes if folder in str(one.info)]
            return [*running, *Path(folder).glob("flowtrain*")]

        yield find
        assert not find()
