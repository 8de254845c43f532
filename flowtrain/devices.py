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
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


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
