"""What can be checked of the CUDA backend with no GPU."""

import ctypes
import os
import re
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

from flowtrain import FlowtrainError
from flowtrain.ops import compiler, cuda, cuda_plan
from flowtrain.ops.reference import cost_volume
from flowtrain.paths import resource_dir

SOURCE = (resource_dir("kernels") / cuda_plan.SOURCE_NAME).read_text()


@pytest.fixture(scope="module")
def nvrtc():
    return (import_module if os.environ.get("CI") else pytest.importorskip)("cupy.cuda").nvrtc


def compile_with(nvrtc, *options):
    program = nvrtc.createProgram(SOURCE, cuda_plan.SOURCE_NAME, [], [])
    for name in cuda_plan.KERNEL_NAMES:
        nvrtc.addNameExpression(program, name)
    try:
        nvrtc.compileProgram(program, [*cuda.NVRTC_OPTIONS, "-ftz=true", *options])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    return program


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_nvrtc_compiles_every_kernel_with_no_spills(nvrtc, architecture):
    if architecture not in nvrtc.getSupportedArchs():
        pytest.skip("this NVRTC is too old")
    program = compile_with(nvrtc, f"-arch=sm_{architecture}", "--ptxas-options=-v")
    spills = re.findall(r"(\d+) bytes spill stores", nvrtc.getProgramLog(program))
    assert spills == ["0"] * len(cuda_plan.KERNEL_NAMES)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_planned_arguments_have_the_sizes_in_the_ptx(nvrtc, dtype):
    program = compile_with(nvrtc, "-arch=compute_80")
    ptx = nvrtc.getPTX(program).decode()
    x = torch.zeros(1, 1, 2, 2, dtype=dtype)
    for launch in (cuda_plan.forward(x, x, x, 0, 1), cuda_plan.backward(x, x, x, x, None, 0, 1)):
        parameters = re.search(rf"\.entry {nvrtc.getLoweredName(program, launch.kernel)}\(([^)]*)", ptx)[1]
        bits = [int(size) for size in re.findall(r"\.param \.[usb](\d+)", parameters)]
        assert bits == [8 * argument.itemsize for argument in launch.arguments]


@pytest.fixture(scope="module")
def emulate(tmp_path_factory):
    # Pasted in, so that the compiler's cache sees the kernel's text.
    merged = tmp_path_factory.mktemp("emulation") / "cuda_on_cpu.cpp"
    shim = Path(__file__).with_name(merged.name).read_text()
    merged.write_text(shim.replace('#include "correlation.cu"', SOURCE))
    library = compiler.load_library(merged)

    def run(launch):
        values = [np.array(argument) for argument in launch.arguments]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        library.launch(launch.kernel.encode(), launch.grid, launch.block, pointers)

    return run


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("max_grid", [1, 2**20])
@pytest.mark.parametrize(
    ("shape", "radius", "dilation"),
    [((2, 5, 7, 19), 4, 1), ((1, 1, 1, 1), 4, 1), ((1, 3, 9, 24), 10, 2), ((3, 2, 4, 3), 0, 1)],
)
def test_the_emulated_kernels_match_the_slice_loop(
    emulate, monkeypatch, shape, radius, dilation, max_grid, dtype
):
    monkeypatch.setattr(cuda_plan, "_MAX_GRID", max_grid)
    first = torch.randn(shape, dtype=dtype, requires_grad=True)
    second = torch.randn(shape[::-1], dtype=dtype, requires_grad=True).permute(3, 2, 1, 0)
    expected = cost_volume(first, second, radius, dilation)
    grad = torch.randn_like(expected, memory_format=torch.channels_last)
    out = torch.full(expected.shape, torch.nan, dtype=dtype)
    emulate(cuda_plan.forward(first, second, out, radius, dilation))
    torch.testing.assert_close(out, expected)

    gradients = torch.autograd.grad(expected, (first, second), grad)
    for needed in ((0, 1), (0,), (1,)):
        outs = [torch.full(shape, torch.nan, dtype=dtype) if n in needed else None for n in (0, 1)]
        emulate(cuda_plan.backward(grad, first, second, *outs, radius, dilation))
        torch.testing.assert_close([outs[n] for n in needed], [gradients[n] for n in needed])


def test_a_missing_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(FlowtrainError, match=r"pip install cupy-cuda1\dx"):
        cuda._cupy.__wrapped__()
