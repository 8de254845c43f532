"""Choose a correlation backend for a device, and say which kernel it runs."""

import hashlib
import os
import warnings
from functools import cache
from pathlib import Path

import torch

from flowtrain.errors import FlowtrainError
from flowtrain.ops import cpu, cuda, cuda_plan, cuda_tiles, reference, stencils_cpu, winograd
from flowtrain.ops.compiler import NoCompilerError, machine_flags
from flowtrain.ops.sources import whole_text
from flowtrain.paths import resource_dir

IMPLEMENTATIONS = {"cuda": cuda, "cpu": cpu, "reference": reference}
BACKENDS = ("auto", *IMPLEMENTATIONS)


@cache
def prepare_backend(backend: str, device: torch.device) -> str:
    """Compile the backend if need be, and return its name with "auto" resolved."""
    if backend == "auto":
        return _best_backend(device)
    if backend != "reference" and backend != device.type:
        raise FlowtrainError(f"the '{backend}' correlation backend cannot run on the device '{device}'")
    if backend == "cpu":
        cpu.library(torch.float32)
    elif backend == "cuda":
        cuda.kernels(device.index, torch.float32)
    return backend


def _best_backend(device: torch.device) -> str:
    reason = f"there is no kernel for '{device.type}' devices"
    if device.type in IMPLEMENTATIONS:
        try:
            return prepare_backend(device.type, device)
        except NoCompilerError as error:
            reason = str(error)
    warnings.warn(f"using the slow 'reference' correlation backend: {reason}", stacklevel=2)
    return "reference"


def kernel_hash(backend: str) -> str:
    """Identifies all that a resolved backend runs: sources, compiler flags, and the code that sets tiles."""
    settings = [*machine_flags(), *os.environ.get("CXX", "").split()[1:]]
    if backend == "cuda":
        sources, modules = [cuda_plan.SOURCE_NAME], [cuda_plan, cuda_tiles]
        settings = [*cuda.NVRTC_OPTIONS, repr(cuda_plan.TILES)]
    else:  # With the reference backend, a CPU still runs the kernels that are not the correlation's.
        compiled = [cpu, winograd, stencils_cpu] if backend == "cpu" else [winograd, stencils_cpu]
        sources = [module.SOURCE_NAME for module in compiled]
        modules = compiled if backend == "cpu" else [reference, *compiled]
    texts = [whole_text(resource_dir("kernels") / name) for name in sources]
    texts += [Path(str(module.__file__)).read_text(encoding="utf-8") for module in modules]
    return hashlib.sha256(repr((texts, settings)).encode()).hexdigest()[:16]
