"""What NVRTC says of the CUDA kernels, which needs no GPU."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
import torch

from flowtrain.ops import cuda, cuda_plan
from flowtrain.ops.sources import ELEMENT_TYPES
from tests.ops.harness import CUDA_SOURCE, FAMILIES

ARCHITECTURES = [75, 80, 90, 120]


@pytest.fixture(scope="module")
def nvrtc():
    return (import_module if os.environ.get("CI") else pytest.importorskip)("cupy.cuda").nvrtc


@pytest.fixture(scope="module")
def programs(nvrtc):
    def compile_for(architecture):
        program = nvrtc.createProgram(CUDA_SOURCE, cuda_plan.SOURCE_NAME, [], [])
        for name in cuda_plan.KERNEL_NAMES:
            nvrtc.addNameExpression(program, name)
        # CuPy always adds -ftz.
        options = [*cuda.NVRTC_OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        return program

    supported = [number for number in ARCHITECTURES if number in nvrtc.getSupportedArchs()]
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(supported, pool.map(compile_for, supported), strict=True))


@pytest.fixture(scope="module")
def ptx_of(nvrtc, programs):
    ptx = nvrtc.getPTX(programs[80]).decode()
    entries = {entry.partition("(")[0]: entry for entry in ptx.split(".entry ")[1:]}
    return lambda kernel: entries[nvrtc.getLoweredName(programs[80], kernel)]


def every_launch(dtype):
    x, out = torch.zeros(1, 1, 2, 2, dtype=dtype), torch.zeros(1, 81, 2, 2, dtype=dtype)
    for forward_tile, backward_tile in (FAMILIES["tiled"], FAMILIES["general"]):
        yield cuda_plan.forward(x, x, out, 4, 1, tile=forward_tile)
        yield cuda_plan.backward(out, x, x, x, None, 4, 1, tile=backward_tile)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvrtc_compiles_every_kernel_with_no_spills(nvrtc, programs, architecture):
    if architecture not in programs:
        pytest.skip("this NVRTC is too old")
    log = nvrtc.getProgramLog(programs[architecture])
    spills = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert spills == [("0", "0")] * len(cuda_plan.KERNEL_NAMES)
    assert "warning" not in log


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
def test_the_plans_fit_the_parameters_and_launch_bounds_in_the_ptx(ptx_of, dtype):
    launches = list(every_launch(dtype))
    assert {launch.kernel for launch in launches} == set(cuda_plan.kernel_names(dtype))
    for launch in launches:
        ptx = ptx_of(launch.kernel)
        declared = re.findall(r"\.param \.([a-z])(\d+)", ptx.partition(")")[0])
        assert all(isinstance(argument, np.integer) for argument in launch.arguments)
        assert declared == [("u", str(8 * argument.itemsize)) for argument in launch.arguments]
        assert int(re.search(r"\.maxntid (\d+)", ptx)[1]) == launch.block


@pytest.mark.parametrize("kernel", cuda_plan.KERNEL_NAMES)
def test_no_kernel_has_atomics_and_the_tiled_ones_move_vectors(ptx_of, kernel):
    ptx = ptx_of(kernel)
    assert not re.search(r"\b(atom|red)\.", ptx)
    if kernel.startswith("tiled"):
        assert all(re.search(rf"{move}\.v[24]", ptx) for move in ("ld.global", "st.global", "ld.shared"))
