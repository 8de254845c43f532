"""`flowtrain doctor`: which correlation backends work here, and what to do about those that don't."""

import argparse
import platform
from collections.abc import Callable, Sequence
from functools import partial

import torch

from flowtrain.devices import why_no_gpu
from flowtrain.errors import FlowtrainError
from flowtrain.ops import cpu, cuda, stencils_cpu, winograd
from flowtrain.ops.compiler import NoCompilerError
from flowtrain.ops.sources import ELEMENT_TYPES
from flowtrain.ops.verification import verify
from flowtrain.version import __version__

Check = Callable[[torch.dtype], object]


def main(arguments: Sequence[str]) -> int:
    argparse.ArgumentParser(
        prog="flowtrain doctor",
        description="Compile the correlation's kernels and check them against the reference. "
        "The exit code is 2 if a backend is broken, and 0 if each is ready or missing.",
    ).parse_args(arguments)
    print(f"flowtrain {__version__}, Python {platform.python_version()}, torch {torch.__version__}")
    _report("reference", "ready: plain PyTorch, slow, for any device")

    processor = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} thread(s)"
    checks: dict[str, tuple[str, Check]] = {"cpu": (processor, _check_the_cpu)}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        checks[f"cuda:{index}"] = torch.cuda.get_device_name(index), partial(cuda.kernels, index)
    broken = [name for name, check in checks.items() if not _is_sound(name, *check)]
    if not torch.cuda.is_available():
        _report("cuda", f"missing: {why_no_gpu()}")
    if broken:
        raise FlowtrainError(f"the correlation is broken on {', '.join(broken)}")
    return 0


def _check_the_cpu(dtype: torch.dtype) -> None:
    verify(cpu.forward, cpu.backward, torch.device("cpu"), dtype)
    winograd.library()
    stencils_cpu.library()


def _is_sound(name: str, hardware: str, check: Check) -> bool:
    try:
        for dtype in ELEMENT_TYPES:
            check(dtype)
    except NoCompilerError as error:
        _report(name, f"missing: {error}")
    except (FlowtrainError, RuntimeError) as error:  # torch reports a GPU's own fault as a RuntimeError.
        _report(name, f"broken ({hardware}): {error}")
        return False
    else:
        _report(name, f"ready ({hardware}): {', '.join(ELEMENT_TYPES.values())} match the reference")
    return True


def _report(name: str, state: str) -> None:
    print(f"{name:<11}{state}", flush=True)
