"""Find out whether a CUDA graph could stand in for a step.

A replay repeats the GPU's work and runs no Python. So a network that someone has edited to read a value,
count its calls or draw a number on the host would fail to be recorded, or silently repeat one step's choice.
"""

import pickle
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

_WAIT_WARNING = "called a synchronizing CUDA operation"


@contextmanager
def noting_obstacles(model: nn.Module, obstacles: list[str]) -> Iterator[None]:
    """Append to `obstacles` whatever the enclosed code does that a replay could not repeat."""
    random_state, attributes = _random_state(), _attributes(model)
    with _noting_waits(obstacles):
        yield
    if _random_state() != random_state:
        obstacles.append("draws random numbers on the host")
    changed = [name for name, value in _attributes(model).items() if attributes.get(name) != value]
    obstacles += [f"changes the network's attribute {name}" for name in changed]


@contextmanager
def _noting_waits(obstacles: list[str]) -> Iterator[None]:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        warnings.filterwarnings("always", _WAIT_WARNING)
        torch.cuda.set_sync_debug_mode(mode or "warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for one in caught:
        if str(one.message).startswith(_WAIT_WARNING):
            obstacles.append(f"waits for the GPU at {one.filename}:{one.lineno}")
        else:
            warnings.showwarning(one.message, one.category, one.filename, one.lineno)


def _random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _attributes(model: nn.Module) -> dict[str, object]:
    """Numbers and texts count by their value, lists by their length, and the rest by their identity."""
    return {
        f"{path}.{name}".lstrip("."): _fingerprint(value)
        for path, layer in model.named_modules()
        for name, value in (vars(layer) | dict(layer.named_buffers(recurse=False))).items()
    }


def _fingerprint(value: object) -> object:
    if isinstance(value, int | float | str):
        return repr(value)
    return len(value) if isinstance(value, list) else id(value)
