"""Check what a user gives to a correlation layer, in Python and in TorchScript."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import is_tensor_like

from flowtrain.ops.search import Pair, as_pair


def checked_int(name: str, value: int, least: int) -> int:
    if not torch.jit.is_scripting():
        value = _integer(value, name, "an integer", value)
    if value < least:
        raise ValueError(f"correlation needs {name} >= {least}, not {value}")
    return value


def checked_pair(name: str, value: int | Pair, least: int) -> Pair:
    """As (rows, columns)."""
    if not torch.jit.is_scripting():
        value = _integers(name, value)
    rows, columns = as_pair(value)
    if rows < least or columns < least:
        raise ValueError(f"correlation needs {name} >= {least}, not {value}")
    return rows, columns


def check_tensors(first: Any, second: Any) -> None:
    """For Python only. The op's own error would print all of an array's values."""
    if not (is_tensor_like(first) and is_tensor_like(second)):
        raise TypeError(
            f"correlation needs two torch tensors, not {type(first).__name__} and {type(second).__name__}"
        )


def check_maps(first: Tensor, second: Tensor) -> None:
    """Call this before slicing or padding, which could hide a mismatch. A tracer would warn of the test."""
    if not torch.jit.is_scripting():
        check_tensors(first, second)
    if not torch.jit.is_tracing() and (first.dim() != 4 or first.shape != second.shape):
        raise ValueError(
            "correlation needs two (B, C, H, W) tensors of one shape, "
            f"not {list(first.shape)} and {list(second.shape)}"
        )


def plain(name: str, value: int | Pair, least: int) -> int | Pair:
    """For a module to keep. An integer stays one, since a user's code may compute with the attribute."""
    checked_pair(name, value, least)
    return _integers(name, value)


def _integers(name: str, value: Any) -> int | Pair:
    """Under torch.compile, `index` also makes a constant of a symbolic integer."""
    if type(value) is int:
        return operator.index(value)
    expected = "an integer or a pair of integers"
    is_sequence = type(value) is tuple or isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1
    if is_sequence and len(value) == 2:
        return _integer(value[0], name, expected, value), _integer(value[1], name, expected, value)
    return _integer(value, name, expected, value)


def _integer(number: Any, name: str, expected: str, argument: Any) -> int:
    """NumPy's integers count. A bool is most likely an argument in the wrong place."""
    if not isinstance(number, bool):
        try:
            return operator.index(number)
        except TypeError:
            pass
    raise ValueError(f"correlation's {name} must be {expected}, not {argument!r}")
