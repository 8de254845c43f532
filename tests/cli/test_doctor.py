import re
import sys

import pytest
import torch

from flowtrain.ops import cpu, cuda


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_a_machine_with_no_gpu_is_sound_and_told_what_is_missing(cli, no_gpu):
    code, output, _ = cli("doctor")
    assert code == 0
    assert re.search(r"^cpu +ready .*bfloat16 match the reference", output, re.MULTILINE)
    assert re.search(r"^cuda +missing: torch .* install", output, re.MULTILINE)


def test_a_missing_compiler_comes_with_its_remedy(cli, no_gpu, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(cpu, "library", cpu.library.__wrapped__)
    code, output, _ = cli("doctor")
    assert code == 0
    assert "missing: CXX=no-such-compiler was not found; unset it" in output


def test_a_wrong_kernel_is_an_error(cli, no_gpu, monkeypatch):
    monkeypatch.setattr(cpu, "backward", lambda *_: None)
    code, output, error = cli("doctor")
    assert (code, error) == (2, "error: the correlation is broken on cpu\n")
    assert "the first gradient is off" in output


def test_a_gpu_with_no_cupy_is_an_error_that_says_what_to_install(cli, monkeypatch):
    answers = {"is_available": True, "device_count": 2, "get_device_name": "A GPU"}
    for name, answer in (answers | {"is_current_stream_capturing": False}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setitem(sys.modules, "cupy", None)
    for name in ("kernels", "_cupy"):
        monkeypatch.setattr(cuda, name, getattr(cuda, name).__wrapped__)
    code, output, error = cli("doctor")
    assert (code, error) == (2, "error: the correlation is broken on cuda:0, cuda:1\n")
    assert re.search(r"cuda:1 +broken \(A GPU\): .*pip install cupy-cuda1\dx", output)
