import tempfile
from pathlib import Path

import psutil
import pytest
from planted_commits import PlantedRepository

from tests.helpers import TINY, write_dataset


@pytest.fixture
def planted(tmp_path):
    return PlantedRepository(tmp_path / "a clone, é")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """On files, since the generator takes seconds to make its textures in each process."""
    root = write_dataset(tmp_path_factory.mktemp("chairs"), "chairs")
    return [*TINY, "data=chairs", f"data.root={root}"]


@pytest.fixture
def leftovers(monkeypatch):
    """Lists the processes and files of the comparisons that a test has made, and expects none at its end."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)

        def find():
            processes = psutil.process_iter(["cmdline"])
            running = [one for one in processes if folder in " ".join(one.info["cmdline"] or [])]
            return [*running, *Path(folder).glob("flowtrain*")]

        yield find
        assert not find()
