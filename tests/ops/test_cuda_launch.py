"""The launcher, through real CuPy, on the stub driver of stub_gpu.py."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from types import ModuleType

import pytest
import torch

from flowtrain import FlowtrainError
from flowtrain.ops import cuda, cuda_plan
from tests.ops import stub_gpu

NAMES = [kernel.name for kernel in cuda_plan.kernels(torch.float32)]
needs_cupy = pytest.mark.skipif(not (find_spec("cupy") or os.environ.get("CI")), reason="needs CuPy")


@pytest.fixture(scope="module")
def on_stub():
    if torch.cuda.is_available():
        pytest.skip("the real driver is here; scripts/check_gpu.py tries that")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), stub_gpu.install) as process:
        yield lambda *call, **keywords: process.submit(*call, **keywords).result()


@needs_cupy
def test_first_use_checks_every_kernel_on_its_own_gpu(on_stub):
    launches, keeps_random_state = on_stub(stub_gpu.first_use, 1)
    assert {(name, device) for name, device, _ in launches} == {(name, 1) for name in NAMES}
    assert keeps_random_state


@needs_cupy
@pytest.mark.parametrize(("device", "stream", "size"), [(0, 0, 3), (0, 700, 24), (1, 700, 25), (1, 900, 3)])
def test_both_passes_go_to_the_tensors_gpu_and_torch_s_stream_and_compile_nothing(
    on_stub, device, stream, size
):
    launches, modules_loaded, error = on_stub(stub_gpu.both_passes, device, stream, size)
    assert [where for _, *where in launches] == [[device, stream and stream + device]] * 2
    assert modules_loaded == 0
    assert error < 1e-4


@needs_cupy
@pytest.mark.parametrize("kernel", NAMES)
def test_a_wrong_kernel_is_an_error_at_first_use(on_stub, kernel):
    assert "float32 kernels are wrong" in on_stub(stub_gpu.complaint_at_first_use, does_nothing=kernel)


@needs_cupy
def test_graph_capture_needs_an_earlier_call_and_nothing_more(on_stub):
    assert "call it once before capturing" in on_stub(stub_gpu.complaint_at_first_use, is_capturing=True)
    assert len(on_stub(stub_gpu.launches_during_capture)) == 2


def test_a_missing_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(FlowtrainError, match=r"pip install cupy-cuda1\dx"):
        cuda._cupy.__wrapped__()


def test_cupy_s_cache_moves_out_of_a_home_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "home" / "cupy"))
    monkeypatch.setenv("FLOWTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "cupy", ModuleType("cupy"))
    cuda._cupy.__wrapped__()
    assert os.environ["CUPY_CACHE_DIR"] == str(tmp_path / "cache" / "cupy")


@needs_cupy
@pytest.mark.slow
@pytest.mark.parametrize("has_cache", [False, True])
def test_cupy_loads_under_a_home_that_cannot_be_written(tmp_path, has_cache):
    (home := tmp_path / "home").touch()  # a file, under which not even root can make a folder
    environment = {key: value for key, value in os.environ.items() if "CACHE" not in key}
    environment |= {"HOME": str(home)} | ({"FLOWTRAIN_CACHE": str(tmp_path / "cache")} if has_cache else {})
    code = "import os; from flowtrain.ops import cuda; cuda._cupy(); print(os.getenv('CUPY_CACHE_IN_MEMORY'))"
    in_memory = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()
    assert (in_memory, (tmp_path / "cache" / "cupy").is_dir()) == ("None" if has_cache else "1", has_cache)
