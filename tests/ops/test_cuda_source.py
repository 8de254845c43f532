"""What NVRTC says of the CUDA kernels, which needs no GPU."""

import os
import re
from functools import cache
from importlib import import_module

import pytest
import torch
from lib.emulator import CUDA_SOURCE

from flowtrain.ops import cuda, cuda_plan
from tests.ops.harness import EVERY_KERNEL

ARCHITECTURES = [90, *(pytest.param(number, marks=pytest.mark.slow) for number in (75, 80, 120))]
NAMES = [kernel.name for kernel in EVERY_KERNEL]


def names_for(architecture):
    """The other types share the float32 kernels' text, so one architecture does for them."""
    return [name for name in NAMES if architecture == 90 or "float32" in name]


@pytest.fixture(scope="module")
def nvrtc():
    return (import_module if os.environ.get("CI") else pytest.importorskip)("cupy.cuda").nvrtc


@pytest.fixture(scope="module")
def program_for(nvrtc):
    @cache
    def compile_for(architecture):
        if architecture not in nvrtc.getSupportedArchs():
            pytest.skip("this NVRTC is too old")
        program = nvrtc.createProgram(CUDA_SOURCE, cuda_plan.SOURCE_NAME, [], [])
        for name in names_for(architecture):
            nvrtc.addNameExpression(program, name)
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
    ptx = nvrtc.getPTX(program_for(90)).decode()
    entries = {entry.partition("(")[0]: entry for entry in ptx.split(".entry ")[1:]}
    return lambda kernel: entries[nvrtc.getLoweredName(program_for(90), kernel)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvrtc_compiles_every_kernel_with_no_spills(nvrtc, program_for, architecture):
    log = nvrtc.getProgramLog(program_for(architecture))
    spills = [int(size) for size in re.findall(r"(\d+) bytes stack frame", log)]
    assert len(spills) == len(names_for(architecture))
    assert max(spills) <= (64 if architecture == 120 else 0)  # its compiler needs a few more registers
    assert "warning" not in log


@pytest.mark.parametrize("kernel", EVERY_KERNEL, ids=NAMES)
def test_the_plans_fit_the_parameters_and_launch_bounds_in_the_ptx(ptx_of, kernel):
    ptx, x = ptx_of(kernel.name), torch.zeros(1, 1, 2, 2)
    parameters, problem = ptx.partition(")")[0], cuda_plan.plan("forward", (x, x, x), 0, 1).problem
    assert parameters.count(".param .u64") == (3 if "forward" in kernel.name else 5)
    assert re.findall(r"\.b8 \w+\[(\d+)\]", parameters) == [str(problem.nbytes)]
    assert int(re.search(r"\.maxntid (\d+)", ptx)[1]) == kernel.threads


@pytest.mark.parametrize("kernel", NAMES)
def test_no_kernel_has_atomics_and_the_tiled_ones_move_vectors(ptx_of, kernel):
    ptx = ptx_of(kernel)
    assert not re.search(r"\b(atom|red)\.", ptx)
    if kernel.startswith("tiled"):
        moves = r"ld.global\S*\.v[24]|cp.async", r"st.global\.v[24]", r"ld.shared\.v4"
        assert all(re.search(move, ptx) for move in moves)
