"""Find the script's modules and weights, and call them what the script does."""

from __future__ import annotations

import gc
import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parallel import DataParallel, DistributedDataParallel

from .steps import is_compiling


class Modules:
    """A name is the path that `named_modules` gives. With several networks, it starts with their variable."""

    def __init__(self) -> None:
        found = [one for one in gc.get_objects() if issubclass(type(one), Module) and _is_made(one)]
        inner = {id(child) for one in found for child in one.children()}
        roots = [_unwrapped(one) for one in found if id(one) not in inner]
        roots = sorted({id(one): one for one in roots}.values(), key=lambda one: -_trained_numbers(one))
        is_only_network = sum(_trained_numbers(one) > 0 for one in roots) == 1
        variables, taken = _variable_names(), set()
        self._names: dict[int, str] = {}
        self._kept = found  # so that no id is used again
        self.weights: dict[int, tuple[str, Any]] = {}
        self.buffers: dict[str, Any] = {}
        for root in roots:
            title = variables.get(id(root), type(root).__name__)
            while title in taken:
                title += "'"
            taken.add(title)
            self._add(root, prefix="" if is_only_network and root is roots[0] else title)

    def name_of(self, module: Module) -> str:
        return self._names.get(id(_unwrapped(module))) or type(module).__name__

    def _add(self, root: Module, prefix: str) -> None:
        for name, module in root.named_modules(prefix=prefix):
            self._names.setdefault(id(module), _plain(name) or type(root).__name__)
        for name, weight in root.named_parameters(prefix):
            self.weights.setdefault(id(weight), (_plain(name), weight))
        if _trained_numbers(root):
            self.buffers.update((_plain(name), buffer) for name, buffer in root.named_buffers(prefix))


def hook_every_module(before: Callable[..., None], after: Callable[..., None]) -> None:
    """This may change what runs, so it is never done in timed steps. Compiled code then runs as Python."""
    if hasattr(torch.compiler, "set_stance"):
        torch.compiler.set_stance("force_eager")
    register_module_forward_pre_hook(lambda *call: None if is_compiling() else before(*call))
    register_module_forward_hook(lambda *call: None if is_compiling() else after(*call))


def _is_made(module: Module) -> bool:
    try:
        next(module.children(), None)
    except AttributeError:  # its __init__ has not run
        return False
    return True


def _unwrapped(module: Module) -> Module:
    is_wrapper = isinstance(module, (DataParallel, DistributedDataParallel))
    if is_wrapper or type(module).__name__ == "OptimizedModule":  # the latter is torch.compile's
        return _unwrapped(next(module.children()))
    return module


def _plain(name: str) -> str:
    return re.sub(r"(^|\.)_orig_mod(?=\.|$)", "", name).lstrip(".")


def _trained_numbers(module: Module) -> int:
    weights = (one for one in module.parameters() if one.requires_grad)
    return sum(1 if torch.nn.parameter.is_lazy(one) else one.numel() for one in weights)


def _variable_names() -> dict[int, str]:
    """The variables that hold modules in the running functions, by id. The outermost one's first wins."""
    names, frame = {}, inspect.currentframe()
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(("torch.", str(__package__))):
            for name, value in reversed(list(frame.f_locals.items())):
                if issubclass(type(value), Module) and _is_made(value) and name != "self":
                    names[id(_unwrapped(value))] = name
        frame = frame.f_back
    return names
