import pytest
from lib.emulator import Library, emulator_text

from flowtrain.ops.backends import IMPLEMENTATIONS
from tests.ops.harness import EVERY_KERNEL, emulated, needs_gpu


@pytest.fixture(scope="session")
def emulator():
    return Library(emulator_text(EVERY_KERNEL))


@pytest.fixture(
    params=["cpu", "reference", "emulated_general", "emulated_tiled", pytest.param("cuda", marks=needs_gpu)]
)
def backend(request, monkeypatch):
    """A name for `correlation`. The emulated CUDA kernels take the place of the CPU's."""
    if not request.param.startswith("emulated"):
        return request.param
    kernels = emulated(request.getfixturevalue("emulator"), request.param.removeprefix("emulated_"))
    monkeypatch.setitem(IMPLEMENTATIONS, "cpu", kernels)
    return "cpu"
