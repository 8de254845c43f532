"""scripts/check_gpu.py with no GPU: its rehearsal, and how it reports each step's outcome."""

import json
import os
import shutil
import subprocess
import sys
import time

import check_gpu
import psutil
import pytest
import torch
from lib.gpu import runner
from lib.gpu.bench import Skipped
from lib.gpu.runner import Step

from flowtrain import FlowtrainError
from tests.helpers import ROOT


def run_script(*arguments, root=ROOT):
    command = [sys.executable, root / "scripts" / "check_gpu.py", *arguments]
    return subprocess.run(
        command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )


# These start whole commands, each of which takes seconds to import torch.
COMMANDS = ["commands", "resume", "nccl", "epoch", "predict", "wrong-kernel", "slower-kernel"]
COMMANDS += ["own-script", "own-parts", "unlabelled", "far-switches"]
OTHERS = [name for name in check_gpu.STEPS if name not in COMMANDS]
NEED_A_GPU = ("sanitizer", "compile", "same-code")


@pytest.mark.parametrize("names", [OTHERS, pytest.param(COMMANDS, marks=pytest.mark.slow)])
def test_the_rehearsal_passes_and_gives_no_figure(tmp_path, names):
    result = run_script("--rehearse", *names, "--json", tmp_path / "gpu.json")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads((tmp_path / "gpu.json").read_text())
    assert report["device"] == "rehearsal on a CPU"
    assert all(outcome.keys() <= {"status", "why", "seconds"} for outcome in report["steps"].values())
    for name in names:
        assert report["steps"][name]["status"] == ("skipped" if name.startswith(NEED_A_GPU) else "passed")
    assert len(result.stdout.splitlines()) == 1 + len(names)


def test_the_rehearsal_fails_with_a_planted_kernel_bug(tmp_path):
    for name in ("flowtrain", "kernels", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    source = tmp_path / "kernels" / "cuda_tiled_backward.cuh"
    source.write_text(source.read_text().replace("(of_second ? -shift : shift)", "shift"))
    result = run_script("--rehearse", "kernels", root=tmp_path)
    assert result.returncode == 2
    assert "second gradient is off" in result.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_it_says_so_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["check_gpu.py", "--json", str(tmp_path / "gpu.json")])
    with pytest.raises(SystemExit, match="2"):
        check_gpu.main()
    output, error = capsys.readouterr()
    assert (output, list(tmp_path.iterdir())) == ("", [])
    assert error.startswith("error: device=cuda: torch")


@pytest.fixture
def check(monkeypatch, tmp_path):
    """Runs made-up steps as if on a GPU, and returns the exit code and their outcomes."""
    monkeypatch.setattr(check_gpu, "describe_run", describe_run)
    monkeypatch.setattr(check_gpu, "put_on_python_path", lambda *_: None)
    monkeypatch.setattr(runner, "usable_cores", lambda: 1)

    def run(steps, seconds=60):
        monkeypatch.setattr(check_gpu, "STEPS", steps)
        monkeypatch.setattr(check_gpu, "STARTED", time.monotonic())
        code = check_gpu.check([], False, tmp_path / "gpu.json", seconds)
        return code, json.loads((tmp_path / "gpu.json").read_text())["steps"]

    return run


def describe_run(_):
    return {"device": "A GPU", "commit": "abc"}


def skip(_):
    raise Skipped("no second GPU")


@pytest.mark.parametrize(
    ("step", "code", "status", "why"),
    [
        (Step(lambda bench: bench.aim("speed", 3, least=3), 60), 0, "passed", ""),
        (Step(skip, 60), 0, "skipped", "no second GPU"),
        (Step(lambda bench: bench.aim("speed", 2, least=3), 60), 1, "failed", "short of the target: speed"),
        (Step(lambda bench: bench.aim("speed", 1 / 0), 60), 2, "failed", "ZeroDivisionError"),
        (Step(lambda _: os._exit(0), 60), 2, "failed", "its process died"),
        (Step(lambda _: time.sleep(60), 0.2), 2, "failed", "did not end within"),
    ],
)
def test_a_step_s_outcome_sets_the_exit_code(check, step, code, status, why):
    actual, outcomes = check({"only": step})
    assert (actual, outcomes["only"]["status"]) == (code, status)
    assert why in outcomes["only"].get("why", "")


def test_a_step_that_is_cut_off_is_no_pass_and_a_second_call_goes_on(check, tmp_path):
    def hang(_):
        (tmp_path / "child").write_text(str(subprocess.Popen(["sleep", "60"]).pid))
        time.sleep(60)

    passes, fails = Step(lambda _: None, 60), Step(lambda _: 1 / 0, 60)
    code, outcomes = check({"a": passes, "b": Step(hang, 60), "c": passes}, seconds=1)
    assert (code, [one["status"] for one in outcomes.values()]) == (
        3,
        ["passed", "not reached", "not reached"],
    )
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
    assert check({"a": fails, "b": passes, "c": passes})[0] == 0


@pytest.mark.parametrize("text", ["my notes", "[]", '{"device": "A GPU", "commit": "other", "steps": {}}'])
def test_a_file_that_is_not_this_run_s_is_left_alone(check, tmp_path, text):
    (tmp_path / "gpu.json").write_text(text)
    with pytest.raises(FlowtrainError, match=r"gpu\.json: "):
        check({})
    assert (tmp_path / "gpu.json").read_text() == text
