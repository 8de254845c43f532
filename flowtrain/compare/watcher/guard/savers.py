"""Guard the libraries that save and load checkpoints in native code, where no wrapper of `open` sees them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .calls import Guard

_Call = Callable[..., Any]


def protect_from_torch(guard: Guard) -> None:
    torch: Any = sys.modules["torch"]
    torch.save = torch.serialization.save = _saving(guard, torch.save, "f")
    torch.load = torch.serialization.load = _loading(guard, torch.load, "f")
    torch.jit.save = _saving(guard, torch.jit.save, "f")
    torch.jit.load = _loading(guard, torch.jit.load, "f")
    torch.jit.RecursiveScriptModule.save = _saving(guard, torch.jit.RecursiveScriptModule.save, "f")
    torch.jit.ScriptModule.save = _saving(guard, torch.jit.ScriptModule.save, "f")


def protect_from_safetensors(guard: Guard) -> None:
    library: Any = sys.modules["safetensors"]
    library.serialize_file = _saving(guard, library.serialize_file, "filename")
    load = _loading(guard, library.safe_open, "filename")
    # Still a class, since annotations name it.
    library.safe_open = type("safe_open", (), {"__new__": lambda _, *given, **named: load(*given, **named)})


def _saving(guard: Guard, save: _Call, keyword: str) -> _Call:
    return _with_path(guard, functools.partial(guard.to_write, is_checkpoint=True), save, 1, keyword)


def _loading(guard: Guard, load: _Call, keyword: str) -> _Call:
    return _with_path(guard, guard.to_read, load, 0, keyword)


def _with_path(guard: Guard, redirect: _Call, call: _Call, place: int, keyword: str) -> _Call:
    @functools.wraps(call, updated=())
    def guarded(*given: Any, **options: Any) -> Any:
        arguments = list(given)
        with guard.guarding(False):
            if keyword in options:
                options[keyword] = redirect(options[keyword])
            elif len(arguments) > place:
                arguments[place] = redirect(arguments[place])
        return call(*arguments, **options)

    return guarded
