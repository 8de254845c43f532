"""The lines that need a GPU, against a stand-in for CuPy that launches on the emulator."""

import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from flowtrain import FlowtrainError
from flowtrain.ops import cuda, cuda_plan
from flowtrain.ops.cuda_plan import Launch
from flowtrain.ops.reference import cost_volume
from flowtrain.ops.verification import verify
from tests.ops.harness import CUDA_SOURCE, EmulatedCuda, Library, emulator_text, launch_on

CPU = torch.device("cpu")


class FakeCupy:
    def __init__(self, emulator):
        self.emulator, self.modules, self.launches, self.current = emulator, [], [], {}
        self.does_nothing = None
        stream = SimpleNamespace(from_external=partial(self.make_current, "stream"))
        self.cuda = SimpleNamespace(Device=partial(self.make_current, "device"), Stream=stream)

    @contextmanager
    def make_current(self, kind, value):
        self.current[kind] = value
        yield
        del self.current[kind]

    def RawModule(self, code, options, name_expressions):
        self.modules.append((code, self.current["device"]))
        return SimpleNamespace(
            get_function={name: partial(self.launch, name) for name in name_expressions}.get
        )

    def launch(self, name, grid, block, arguments):
        self.launches.append((name, dict(self.current)))
        if name != self.does_nothing:
            launch_on(self.emulator, Launch(name, *grid, *block, arguments))


@pytest.fixture
def cupy(emulator, monkeypatch):
    fake = FakeCupy(emulator)
    monkeypatch.setattr(cuda, "_cupy", lambda: fake)
    monkeypatch.setattr(
        cuda, "verify", lambda forward, backward, _, dtype: verify(forward, backward, CPU, dtype)
    )
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: f"torch's stream on {device}")
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    cuda.kernels.cache_clear()
    yield fake
    cuda.kernels.cache_clear()


def test_first_use_checks_every_kernel_and_no_later_shape_compiles(cupy):
    random_state = torch.get_rng_state()
    cuda.kernels(None, torch.float32)  # a CPU tensor's device index
    assert torch.equal(torch.get_rng_state(), random_state)
    assert {name for name, _ in cupy.launches} == set(cuda_plan.kernel_names(torch.float32))
    cupy.launches.clear()
    for size in (3, 33):
        first, second = torch.randn(2, 1, 2, size, size)
        cuda.forward(first, second, out := torch.empty(1, 81, size, size), 4, 1)
        torch.testing.assert_close(out, cost_volume(first, second, 4, 1))
    assert cupy.modules == [(CUDA_SOURCE, None)]
    assert [current for _, current in cupy.launches] == [
        {"device": None, "stream": "torch's stream on cpu"}
    ] * 2


@pytest.mark.parametrize("kernel", cuda_plan.kernel_names(torch.float16))
def test_a_wrong_kernel_is_an_error_at_first_use(cupy, kernel):
    cupy.does_nothing = kernel
    with pytest.raises(FlowtrainError, match=r"torch.float16 kernels are wrong .* at shape .* 'reference'"):
        cuda.kernels(0, torch.float16)


def test_graph_capture_needs_an_earlier_call_and_nothing_more(cupy, monkeypatch):
    kernels = cuda.kernels(0, torch.float32)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert cuda.kernels(0, torch.float32) is kernels
    with pytest.raises(FlowtrainError, match="call it once before capturing"):
        cuda.kernels(0, torch.bfloat16)


def test_a_missing_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(FlowtrainError, match=r"pip install cupy-cuda1\dx"):
        cuda._cupy.__wrapped__()


def test_every_tile_that_the_gpu_script_sweeps_is_right(tmp_path):
    from gpu_timings import TILES

    names = [tile.kernel(way, torch.float32) for way, tiles in TILES.items() for tile in tiles if tile]
    emulated = EmulatedCuda(
        Library(emulator_text([*names, *cuda_plan.kernel_names(torch.float32)]), tmp_path)
    )
    for emulated.tiles in zip(*TILES.values(), strict=True):
        verify(emulated.forward, emulated.backward, CPU, torch.float32)
