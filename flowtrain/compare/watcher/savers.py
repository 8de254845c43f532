"""Guard the libraries that write checkpoints from native code, where no wrapper of `open` sees them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .guard import Guard


def protect_from_torch(guard: Guard) -> None:
    torch: Any = sys.modules["torch"]
    torch.save = torch.serialization.save = _saving(guard, torch.save, "f")
    torch.jit.save = _saving(guard, torch.jit.save, "f")
    torch.jit.RecursiveScriptModule.save = _saving(guard, torch.jit.RecursiveScriptModule.save, "f")
    torch.jit.ScriptModule.save = _saving(guard, torch.jit.ScriptModule.save, "f")


def protect_from_safetensors(guard: Guard) -> None:
    library: Any = sys.modules["safetensors"]
    library.serialize_file = _saving(guard, library.serialize_file, "filename")


def _saving(guard: Guard, save: Callable[..., Any], keyword: str) -> Callable[..., Any]:
    """Each takes its path as the second argument."""

    @functools.wraps(save)
    def guarded(*given: Any, **options: Any) -> Any:
        arguments = list(given)
        with guard.watching(False):
            if keyword in options:
                options[keyword] = guard.to_write(options[keyword], is_checkpoint=True)
            elif len(arguments) > 1:
                arguments[1] = guard.to_write(arguments[1], is_checkpoint=True)
        return save(*arguments, **options)

    return guarded
