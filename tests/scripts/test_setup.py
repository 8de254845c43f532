"""scripts/setup.sh, against stand-ins for Python and nvidia-smi."""

import os
import shutil
import subprocess

import pytest

from tests.helpers import ROOT

PYTHON = """#!/bin/sh
case "$*" in
*"pip install"*) for last; do :; done; echo "$last" >>"$LOG"; exit "${PIP_STATUS:-0}" ;;
*"import torch"*) echo "$TORCH_CUDA" ;;
"-m venv"*) mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; touch "$3/bin/pip" ;;
esac
"""


@pytest.fixture
def setup(tmp_path):
    root, tools, log = tmp_path / "my checkout", tmp_path / "tools", tmp_path / "log"
    shutil.copytree(ROOT / "scripts", root / "scripts")
    shutil.copy(ROOT / "pyproject.toml", root)
    tools.mkdir()
    for name, text in {"python3": PYTHON, "nvidia-smi": '#!/bin/sh\n[ -n "$TORCH_CUDA" ]\n'}.items():
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)

    def run(**variables):
        """The exit code, and what pip was asked to install."""
        log.write_text("")
        environment = {"PATH": f"{tools}:{os.environ['PATH']}", "LOG": str(log), **variables}
        code = subprocess.run([root / "scripts" / "setup.sh"], env=environment, check=False).returncode
        return code, log.read_text().split()

    return run


@pytest.mark.parametrize(
    ("cuda", "extras"), [("", []), ("False", []), ("12.6", [".[cuda12]"]), ("13.0", [".[cuda13]"])]
)
def test_cupy_matches_torchs_cuda_and_nothing_is_installed_twice(setup, cuda, extras):
    assert setup(TORCH_CUDA=cuda) == (0, [".", *extras])
    assert setup(TORCH_CUDA=cuda) == (0, [])


def test_a_failed_install_is_tried_again(setup):
    assert setup(PIP_STATUS="1") == (2, ["."])
    assert setup() == (0, ["."])
