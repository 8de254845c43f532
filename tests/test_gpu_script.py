"""What can be checked of scripts/check_gpu.py with no GPU."""

import os
import subprocess
import sys

import check_gpu
import gpu_training
import pytest

from tests.helpers import ROOT


def test_every_step_exists_without_hydra_and_only_training_needs_opencv():
    code = "import sys; sys.modules.update(dict.fromkeys(['hydra', 'omegaconf', 'cv2', 'tensorboard']))\n"
    for module, function, _ in sorted(check_gpu.STEPS.values()):
        code += "sys.modules.get('cv2') or sys.modules.pop('cv2')\n" * (module == "gpu_training")
        code += f"from {module} import {function}\n"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT / "scripts").returncode == 0


@pytest.mark.parametrize(
    ("body", "seconds", "outcome"),
    [
        ("pass", 60, "passed"),
        ("raise ValueError", 60, "FAILED"),
        ("time.sleep(600)", 2, "FAILED: out of time"),
    ],
)
def test_a_step_ends_in_time_and_keeps_its_output(body, seconds, outcome, tmp_path, monkeypatch, capsys):
    (tmp_path / "a_step.py").write_text(f"import time\ndef run():\n    print('begun')\n    {body}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setitem(check_gpu.STEPS, "made up", ("a_step", "run", 60))
    assert check_gpu.run_step("made up", seconds) == outcome
    assert capsys.readouterr().out.startswith("begun\n")


def test_with_no_gpu_it_says_so():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [sys.executable, check_gpu.__file__], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "sees no GPU" in result.stderr


def test_the_whole_run_passes_on_a_cpu(capsys):
    gpu_training.whole_run("cpu")
    assert "step 6: validation EPE" in capsys.readouterr().out
