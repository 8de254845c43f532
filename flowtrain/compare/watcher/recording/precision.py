"""Turn off what makes a GPU's results rough, for the recorded steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch


def compute_exactly() -> Callable[[], None]:
    """Turns off TF32 and autotuning, which hide faults and feign them. Returns the call that undoes it."""
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul

    def uses_tf32(library: Any, operation: Any) -> bool:
        """Since torch 2.9, reading the older flag raises once the script has set the newer one."""
        precision = getattr(operation, "fp32_precision", None)
        return bool(library.allow_tf32 if precision is None else precision == "tf32")

    is_on = [
        (cudnn, "benchmark", cudnn.benchmark),
        (cudnn, "allow_tf32", uses_tf32(cudnn, getattr(cudnn, "conv", None))),
        (matmul, "allow_tf32", uses_tf32(matmul, matmul if hasattr(cudnn, "conv") else None)),
    ]

    def turn(value: bool) -> None:
        for owner, flag, was_on in is_on:
            if was_on:
                setattr(owner, flag, value)

    turn(False)
    return partial(turn, True)
