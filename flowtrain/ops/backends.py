"""Choose a correlation backend for a device, and say which kernel it runs."""

import hashlib
import warnings
from functools import cache

import torch

from flowtrain.errors import FlowtrainError
from flowtrain.ops import cpu, cuda, cuda_plan, reference
from flowtrain.ops.compiler import NoCompilerError
from flowtrain.ops.sources import whole_text
from flowtrain.paths import PACKAGE_DIR, resource_dir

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
    """Identifies the source text that a resolved backend runs."""
    source = {
        "cuda": resource_dir("kernels") / cuda_plan.SOURCE_NAME,
        "cpu": resource_dir("kernels") / cpu.SOURCE_NAME,
        "reference": PACKAGE_DIR / "ops" / "reference.py",
    }[backend]
    return hashlib.sha256(whole_text(source).encode()).hexdigest()[:16]
