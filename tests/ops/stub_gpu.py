"""Real CuPy and NVRTC on a stub of the driver, which hands each launch to the emulator.

The stub must be in place before CuPy is first imported, so these functions need a process of their own.
"""

import ctypes
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from lib.emulator import Library, emulator_text

from flowtrain import FlowtrainError
from flowtrain.ops import cuda, cuda_plan
from flowtrain.ops.reference import cost_volume
from flowtrain.ops.search import Search
from flowtrain.ops.verification import verify

_RUNTIME_CALLS = ("getDevice", "setDevice", "_ensure_context", "getDeviceCount", "deviceGetAttribute")
_POINTER = ctypes.c_void_p
state = SimpleNamespace(launches=[], stream=0, is_capturing=False, does_nothing=None)


def install():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("native") / "stub_driver.cpp", f"{folder}/stub.so"
        subprocess.run(
            ["g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True
        )
        state.driver = ctypes.CDLL(library)  # CuPy's own dlopen now finds it by that name
    state.emulator = Library(emulator_text(cuda_plan.kernels(torch.float32)))
    state.driver.set_callback(_on_launch)
    _replace_the_runtime(state.driver)
    _replace_torch_s_view(state.driver)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int, _POINTER, _POINTER, ctypes.POINTER(_POINTER))
def _on_launch(signature, device, stream, sizes, arguments):
    name, parameters = re.fullmatch(r"void (.*)\((.*)\)", signature.decode()).groups()
    name = re.sub(r"\bfloat\b", "float32", name)
    state.launches.append((name, device, stream or 0))
    count = parameters.count(",") + 1
    given = (_POINTER * (1 + count))(sizes, *arguments[:count])
    return name != state.does_nothing and bool(state.emulator.invoke(name.encode(), given))


def _replace_the_runtime(driver):
    """CuPy's other compiled modules take these calls from this table when they are imported."""
    from cupy_backends.cuda.api import runtime

    state.nones = [None] * 10**6  # the references that the stub hands out
    _POINTER.in_dll(driver, "new_none").value = id(None)
    for name in _RUNTIME_CALLS:
        capsule = ctypes.py_object(runtime.__pyx_capi__[name])
        ctypes.pythonapi.PyCapsule_SetPointer(capsule, getattr(driver, name))


def _replace_torch_s_view(driver):
    @contextmanager
    def on_device(index):
        before = driver.getDevice(0)
        driver.setDevice(index, 0)
        yield
        driver.setDevice(before, 0)

    def stream_of(index):
        return state.stream and state.stream + index

    vars(torch.cuda).update(
        device=on_device,
        current_device=lambda: driver.getDevice(0),
        current_stream=lambda index: SimpleNamespace(__cuda_stream__=lambda: (0, stream_of(index))),
        is_current_stream_capturing=lambda: state.is_capturing,
        get_device_capability=lambda _: (9, 0),
    )
    torch._C._cuda_getCurrentRawStream = stream_of
    cuda.verify = lambda forward, backward, _, dtype: verify(forward, backward, torch.device("cpu"), dtype)


def first_use(device):
    """The launches of the check, and whether it left torch's random state alone."""
    cuda.kernels.cache_clear()
    state.launches, before = [], torch.get_rng_state()
    cuda.kernels(device, torch.float32)
    return state.launches, torch.equal(torch.get_rng_state(), before)


def both_passes(device, stream, size):
    """As autograd makes them: backward in another thread. Returns the launches, loads and largest error."""
    cuda.kernels(device, torch.float32)
    modules = ctypes.c_int.in_dll(state.driver, "modules_loaded")
    state.launches, loaded = [], modules.value
    first, second = (torch.randn(1, 2, size, size, requires_grad=True) for _ in range(2))
    expected = cost_volume(first, second, 4, 1)
    expected = [expected, *torch.autograd.grad(expected, (first, second), expected)]
    actual = [torch.empty_like(one) for one in expected]
    with patch.object(torch.Tensor, "get_device", lambda _: device), patch.object(state, "stream", stream):
        cuda.forward(first, second, actual[0], Search())
        with ThreadPoolExecutor(1) as thread:
            thread.submit(cuda.backward, actual[0], first, second, *actual[1:], Search()).result()
    error = max((got - due).abs().max().item() for got, due in zip(actual, expected, strict=True))
    return state.launches, modules.value - loaded, error


def complaint_at_first_use(**faults):
    cuda.kernels.cache_clear()
    with patch.multiple(state, **faults):
        try:
            cuda.kernels(0, torch.float32)
        except FlowtrainError as error:
            return str(error)


def launches_during_capture():
    cuda.kernels(0, torch.float32)
    with patch.object(state, "is_capturing", True):
        return both_passes(0, 0, 3)[0]
