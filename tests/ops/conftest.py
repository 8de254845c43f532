import pytest
import torch

from flowtrain.ops import cuda_plan
from flowtrain.ops.backends import IMPLEMENTATIONS
from tests.ops.harness import EmulatedCuda, Library, emulator_text

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return Library(emulator_text(cuda_plan.KERNEL_NAMES), tmp_path_factory.mktemp("emulator"))


@pytest.fixture(
    params=["cpu", "reference", "emulated_general", "emulated_tiled", pytest.param("cuda", marks=needs_gpu)]
)
def backend(request, monkeypatch):
    """A name for `correlation`. The emulated CUDA kernels take the place of the CPU's."""
    if not request.param.startswith("emulated"):
        return request.param
    emulated = EmulatedCuda(request.getfixturevalue("emulator"), request.param.removeprefix("emulated_"))
    monkeypatch.setitem(IMPLEMENTATIONS, "cpu", emulated)
    return "cpu"
