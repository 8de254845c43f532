"""Keep a checkpoint to what a plain torch.load(weights_only=True) opens, also on a machine with no GPU."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from flowtrain.errors import PartError

_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.Size, torch.dtype, torch.device)


class NotPlainError(PartError):
    """A part's state holds an object that could only be loaded by running code."""


def as_plain_data(value: Any, key: str = "") -> Any:
    """Move every tensor to the CPU, and turn NumPy's numbers into Python's. `key` is for the error."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, torch.Tensor):
        return value.cpu() if value.is_sparse else value.cpu().contiguous()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        items = {as_plain_data(name, key): as_plain_data(one, f"{key}.{name}") for name, one in value.items()}
        return Counter(items) if isinstance(value, Counter) else items
    if type(value) in (list, tuple, set):
        return type(value)(as_plain_data(one, key) for one in value)
    raise NotPlainError(
        f"{key.lstrip('.')} is a {type(value).__name__}, which a checkpoint cannot hold; "
        "a state_dict must consist of tensors, numbers, texts, lists and dicts"
    )
