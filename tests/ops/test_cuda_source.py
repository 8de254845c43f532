"""What NVRTC says of the CUDA kernels, which needs no GPU."""

import os
import re
from functools import cache
from importlib import import_module

import pytest
import torch
from lib.emulator import CUDA_SOURCE

from flowtrain.ops import cuda, cuda_plan
from flowtrain.ops.search import Search

# The other types share the float32 kernels' text, so one architecture does for them.
OTHER_TYPES = [torch.float64, torch.float16, torch.bfloat16]
SLOW_BUILDS = [
    *((number, torch.float32) for number in (75, 80, 120)),
    *((90, dtype) for dtype in OTHER_TYPES),
]
KERNELS = [
    pytest.param(dtype, kernel, id=kernel.name, marks=[pytest.mark.slow] if dtype in OTHER_TYPES else [])
    for dtype in (torch.float32, *OTHER_TYPES)
    for kernel in cuda_plan.kernels(dtype)
]


@pytest.fixture(scope="module")
def nvrtc():
    return (import_module if os.environ.get("CI") else pytest.importorskip)("cupy.cuda").nvrtc


@pytest.fixture(scope="module")
def program_for(nvrtc):
    @cache
    def compile_for(architecture, dtype):
        if architecture not in nvrtc.getSupportedArchs():
            pytest.skip("this NVRTC is too old")
        program = nvrtc.createProgram(CUDA_SOURCE, cuda_plan.SOURCE_NAME, [], [])
        for kernel in cuda_plan.kernels(dtype):
            nvrtc.addNameExpression(program, kernel.name)
        # CuPy always adds -ftz.
        options = [*cuda.NVRTC_OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        return program

    return compile_for


@pytest.fixture(scope="module")
def ptx_of(nvrtc, program_for):
    def find(dtype, kernel):
        program = program_for(90, dtype)
        entries = nvrtc.getPTX(program).decode().split(".entry ")[1:]
        name = nvrtc.getLoweredName(program, kernel.name)
        return next(entry for entry in entries if entry.startswith(f"{name}("))

    return find


@pytest.mark.parametrize(
    ("architecture", "dtype"),
    [(90, torch.float32), *(pytest.param(*build, marks=pytest.mark.slow) for build in SLOW_BUILDS)],
)
def test_nvrtc_compiles_every_kernel_with_no_spills(nvrtc, program_for, architecture, dtype):
    log = nvrtc.getProgramLog(program_for(architecture, dtype))
    spills = [int(size) for size in re.findall(r"(\d+) bytes stack frame", log)]
    assert len(spills) == len(cuda_plan.kernels(dtype))
    assert max(spills) <= (64 if architecture == 120 else 0)  # its compiler needs a few more registers
    assert "warning" not in log


@pytest.mark.parametrize(("dtype", "kernel"), KERNELS)
def test_the_plans_fit_the_parameters_and_launch_bounds_in_the_ptx(ptx_of, dtype, kernel):
    ptx, x = ptx_of(dtype, kernel), torch.zeros(1, 1, 2, 2)
    parameters, problem = ptx.partition(")")[0], cuda_plan.plan("forward", (x, x, x), Search((0, 0))).problem
    assert parameters.count(".param .u64") == (3 if "forward" in kernel.name else 5)
    assert re.findall(r"\.b8 \w+\[(\d+)\]", parameters) == [str(problem.nbytes)]
    assert int(re.search(r"\.maxntid (\d+)", ptx)[1]) == kernel.threads


@pytest.mark.parametrize(("dtype", "kernel"), KERNELS)
def test_no_kernel_has_atomics_and_the_tiled_ones_move_vectors(ptx_of, dtype, kernel):
    ptx = ptx_of(dtype, kernel)
    assert not re.search(r"\b(atom|red)\.", ptx)
    if not kernel.name.startswith("general"):
        moves = r"ld.global\S*\.v[24]|cp.async", r"st.global\.v[24]", r"ld.shared\.v4"
        assert all(re.search(move, ptx) for move in moves)
