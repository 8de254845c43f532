"""The processors that a run may use."""

import logging
import os
import re
import shutil

import torch

from flowtrain.errors import FlowtrainError, require

log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """A GPU is also made torch's current device, so that nothing lands on GPU 0 by accident."""
    require(bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", name)), "device", "auto, cpu, cuda or cuda:N", name)
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if name != "auto":
            raise FlowtrainError(f"device={name}: {why_no_gpu()}")
        if shutil.which("nvidia-smi"):
            log.warning("using the CPU although an NVIDIA driver is installed: %s", why_no_gpu())
        return torch.device("cpu")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise FlowtrainError(f"device={name}: torch sees only {torch.cuda.device_count()} GPU(s)")
    try:
        require_supported_gpu(index)
    except FlowtrainError as error:
        if name != "auto":
            raise FlowtrainError(f"device={name}: {error}") from error
        log.warning("using the CPU: %s", error)
        return torch.device("cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def require_supported_gpu(index: int) -> None:
    """torch only warns of a GPU that it has no code for, and then fails at the first operator."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code also runs on later GPUs of its own generation, and PTX ("compute") on all later ones.
    built = [(kind, int(first), int(last)) for kind, first, last in builds]
    if not built:  # as for another maker's GPUs
        return
    major, minor = torch.cuda.get_device_capability(index)
    if any(
        (first, last) <= (major, minor) and (kind == "compute" or first == major)
        for kind, first, last in built
    ):
        return
    is_too_old = (major, minor) < min(one[1:] for one in built)
    remedy = "a CUDA 12.6 build of torch, and cupy-cuda12x" if is_too_old else "a newer build of torch"
    raise FlowtrainError(
        f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)}, whose compute "
        f"capability is {major}.{minor}; install {remedy}"
    )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def why_no_gpu() -> str:
    if torch.version.cuda is None:
        return (
            f"torch {torch.__version__} is built without CUDA; for an NVIDIA GPU, install a CUDA build "
            "of torch and the CuPy wheel for the same CUDA version"
        )
    return (
        f"torch sees no GPU. It is built for CUDA {torch.version.cuda}; if nvidia-smi shows an older "
        "CUDA version, update the driver or install a build of torch for that version"
    )
