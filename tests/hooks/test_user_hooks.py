import sys

import pytest

from tests.helpers import TINY, read_records

HOOKS = """
from flowtrain import Hook

class Notes(Hook):
    def __init__(self, run_dir, config):
        self.path, config.train.log_every = run_dir / "notes", 0  # on a copy
        self.path.write_text(f"seed {config.seed}:")

    def after_epoch(self, record):
        self.path.write_text(f"{self.path.read_text()} {record.step}")

class Faulty(Hook):
    def after_step(self, step):
        raise ValueError(f"in step {step}")

class Misdeclared(Hook):
    def after_step(self): ...

class Demanding(Hook):
    def __init__(self, model): ...

class Stillborn(Hook):
    def __init__(self):
        raise ValueError("no token")
"""


@pytest.fixture(autouse=True)
def hook_files(tmp_path, monkeypatch):
    for name in ("mine.py", "my hooks, é=1.py"):
        (tmp_path / name).write_text(HOOKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("hooks", ["[mine.py:Notes]", "mine.Notes", "my hooks, é=1.py:Notes"])
def test_a_hook_from_a_file_or_a_module_sees_the_run(cli, tmp_path, hooks):
    assert cli("train", *TINY, "run_dir=run", "seed=4", f"hooks={hooks}")[0] == 0
    assert (tmp_path / "run" / "notes").read_text() == "seed 4: 3 6"


def test_a_hook_that_fails_is_turned_off_and_the_run_goes_on(cli):
    code, _, error = cli("train", *TINY, "run_dir=run", "hooks=[mine.py:Faulty]")
    assert (code, len(read_records("run"))) == (0, 2)
    assert error.count("failed") == 1
    assert "Faulty.after_step failed, so that hook is off: ValueError: in step 1 (" in error


def test_a_method_with_the_wrong_parameters_is_not_blamed_on_a_file_of_ours(cli):
    error = cli("train", *TINY, "train.steps=1", "hooks=[mine.py:Misdeclared]")[2]
    assert "takes 1 positional argument but 2 were given\n" in error


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py", "expected FILE.py:Class"),
        ("gone.py:Notes", "gone.py cannot be loaded: FileNotFoundError"),
        ("gone.Notes", "No module named 'gone'"),
        ("mine.py:Other", "no subclass of flowtrain.Hook named Other"),
        ("mine.py:Demanding", "is given only run_dir and config"),
        ("mine.py:Stillborn", "Stillborn cannot be made: ValueError: no token"),
    ],
)
def test_a_wrong_hook_is_refused_and_takes_no_directory(cli, tmp_path, name, message):
    code, _, error = cli("train", *TINY, "run_dir=run", f"hooks=[{name}]")
    assert code == 2 and "error: hooks: " in error and message in error
    assert not (tmp_path / "run").exists()
