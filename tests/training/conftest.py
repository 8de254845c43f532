import signal

import pytest

from flowtrain.cli.main import main
from flowtrain.hooks.console import ConsoleHook
from tests.helpers import NINE_STEPS


@pytest.fixture(scope="session")
def whole_run(tmp_path_factory):
    """One that nothing happened to."""
    folder = tmp_path_factory.mktemp("whole")
    assert main(["train", *NINE_STEPS, f"run_dir={folder}"]) == 0
    return folder


@pytest.fixture
def after_step(monkeypatch):
    """after_step(N, action) runs the action once, when a run has done N steps."""
    actions = {}
    monkeypatch.setattr(ConsoleHook, "after_step", lambda _, step: actions.pop(step, lambda: None)())
    return actions.__setitem__


@pytest.fixture
def stop_at(cli, after_step):
    """Runs a command until a signal stops it, and returns its error output."""

    def run(step, *arguments, number=signal.SIGTERM):
        after_step(step, lambda: signal.raise_signal(number))
        code, _, error = cli("train", *arguments)
        assert code == 128 + number, error
        return error

    return run
