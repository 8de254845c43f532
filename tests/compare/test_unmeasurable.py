"""Commands that cannot be measured get a clear message, and leave nothing behind."""

import signal
import subprocess
import sys
import time

import pytest

from flowtrain.cli.signals import stopping_like_ctrl_c
from tests.compare.scripts import at

pytestmark = pytest.mark.usefixtures("leftovers")
DAEMON = "import os, time\nif not os.fork(): os.setsid(); time.sleep(600)\n"


@pytest.fixture
def fault(cli, project, monkeypatch):
    def run(*command, options=()):
        monkeypatch.chdir(project.folder)
        code, _, error = cli("time", *options, "--", *(command or [sys.executable, "train.py"]))
        assert code == 2
        return error[error.index("error: the command ") :]

    return run


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("print('all done')", ["never steps an optimizer", "all done"]),
        (
            DAEMON + "print('loading')\n1 / 0",
            ["exited with code 1", "loading", '"train.py", line 4', "ZeroDivisionError"],
        ),
        ("input('Overwrite? ')", ["waits for input", "Overwrite?"]),
        ("import ctypes\nctypes.string_at(0)", ["died: Segmentation fault", '"train.py", line 2']),
        (DAEMON + "print('stuck')\ntime.sleep(600)", ["hangs or never steps", "stuck", '"train.py", line 4']),
        ("open('data/pairs.bin')", ["FileNotFoundError", "Add: --link data"]),
        ("print('\\x1b[2Jcleared')", ["\n  cleared"]),
    ],
)
def test_before_the_first_step(fault, project, script, words):
    (project.folder / "data").mkdir()
    (project.folder / "data" / "pairs.bin").touch()
    (project.folder / "train.py").write_text(script)
    message = fault(options=["--timeout", "1s" if "stuck" in script else "1m"])
    assert all(word in message for word in words) and "flowtrain_watcher" not in message, message


def test_a_program_that_does_not_exist(fault):
    assert "pyhton: No such file" in fault("pyhton", "train.py")


def test_a_python_that_cannot_be_watched_is_stopped(fault):
    assert "cannot be watched" in fault(sys.executable, "-E", "train.py")


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sys.exit()", "ends too soon, after 1 optimizer step. It needs"),
        pytest.param("sys.exit('diverged')", "exited with code 1", marks=pytest.mark.slow),
    ],
)
def test_after_it_a_wrapper_does_not_go_on(fault, project, tmp_path, ending, message):
    project.edit(at("step", ending))
    assert message in fault("sh", "-c", f"'{sys.executable}' train.py; touch '{tmp_path}/went on'")
    assert not (tmp_path / "went on").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_comparison_leaves_nothing(project, tmp_path, leftovers, number):
    mark = tmp_path / "hanging"
    freezes = f"open({str(mark)!r}, 'a').write('.')\nos.kill(os.getpid(), {int(signal.SIGSTOP)})"
    project.commit("hangs", ("train.py", "import os, sys, torch", DAEMON + freezes))
    # A background job would hand down an ignored SIGINT, and `preexec_fn` can deadlock beside threads.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(
        [sys.executable, "-m", "flowtrain", "compare", "HEAD", "--", sys.executable, "train.py"],
        cwd=project.folder,
        stderr=subprocess.PIPE,
        text=True,
    )
    signal.signal(signal.SIGINT, before)
    while process.poll() is None and not (mark.exists() and len(leftovers()) >= 8):
        time.sleep(0.05)
    for _ in range(2):  # an impatient user
        process.send_signal(number)
        time.sleep(0.01)
    error = process.communicate()[1]
    if number == signal.SIGKILL:
        for _ in range(600):  # the others clean up, in their own time
            time.sleep(0.05 * bool(leftovers()))
    else:
        assert (process.returncode, error.splitlines()[-1]) == (130, "interrupted")
    assert not leftovers()


def test_a_cancelled_job_stops_as_on_ctrl_c():
    with pytest.raises(KeyboardInterrupt), stopping_like_ctrl_c():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
