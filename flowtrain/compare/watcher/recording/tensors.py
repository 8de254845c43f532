"""Store tensors as raw files that are named by their content, so that what two sides share is stored once."""

from __future__ import annotations

import ctypes
import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

Entry = dict[str, Any]  # a stored tensor's dtype, shape and digest
_DEEPEST = 6


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        os.makedirs(folder, exist_ok=True)

    def put(self, tensor: Tensor) -> Entry:
        plain = snapshot(tensor)
        entry = describe(plain)
        path = f"{self._folder}/{entry['digest']}"
        if not os.path.exists(path):
            with open(f"{path}.{os.getpid()}", "wb") as file:
                file.write(_memory(plain))
            os.replace(f"{path}.{os.getpid()}", path)
        return entry

    def copy_into(self, tensor: Tensor, entry: Entry) -> None:
        stored = torch.empty(entry["shape"], dtype=getattr(torch, entry["dtype"]), device="cpu")
        with open(f"{self._folder}/{entry['digest']}", "rb") as file:
            file.readinto(_memory(stored))
        target = _local(tensor.data)  # autograd must not take this for an edit of a weight that it has saved
        if target.layout == torch.strided and list(target.shape) == entry["shape"]:
            target.copy_(stored)


def snapshot(tensor: Tensor) -> Tensor:
    """A dense copy on the host, in a type that NumPy has."""
    tensor = _local(tensor.detach())
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    kind = torch.float32 if is_narrow else tensor.dtype
    return torch.empty(tensor.shape, dtype=kind, device="cpu").copy_(tensor)


def describe(plain: Tensor) -> Entry:
    digest = hashlib.sha256(_memory(plain)).hexdigest()[:32]
    return {"dtype": str(plain.dtype).removeprefix("torch."), "shape": list(plain.shape), "digest": digest}


def _local(tensor: Any) -> Tensor:
    """This rank's part of a distributed tensor."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """The tensors and numbers in a batch, each named by its key or place."""
    if isinstance(value, Tensor):
        if not (value.is_nested or value.is_meta or value.is_quantized):
            yield name, value
        return
    if isinstance(value, (int, float)) or (type(value).__name__ == "ndarray" and value.dtype.kind in "biuf"):
        numbers = value.copy() if hasattr(value, "copy") else float(value)
        yield name, torch.tensor(numbers, dtype=torch.float64)
        return
    if isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, (list, tuple)):
        parts = list(zip(getattr(value, "_fields", range(len(value))), value))
    else:
        is_record = hasattr(value, "__dataclass_fields__")
        parts = [(key, getattr(value, key, None)) for key in value.__dataclass_fields__] if is_record else []
    for key, part in parts if depth < _DEEPEST else ():
        inner = f"{name}[{key}]" if isinstance(key, int) else f"{name}.{key}".lstrip(".")
        yield from leaves(part, inner, depth + 1)


def _memory(plain: Tensor) -> Any:
    return (ctypes.c_char * (plain.numel() * plain.element_size())).from_address(plain.data_ptr())
