"""Load the user's own hooks, which `hooks=` names, and keep an error in one from ending the run."""

import copy
import importlib.util
import inspect
import logging
import sys
import traceback
from importlib import import_module
from types import ModuleType
from typing import Any

from flowtrain.errors import FlowtrainError
from flowtrain.hooks.base import Hook
from flowtrain.paths import user_path
from flowtrain.targets import search_current_folder_for

_OFFERED = ("run_dir", "config")
log = logging.getLogger(__name__)


def find_hook(name: str) -> type[Hook]:
    """`name` is FILE.py:Class, module:Class or module.Class."""
    source, _, class_name = name.rpartition(":" if ":" in name else ".")
    if not source or name.endswith(".py"):
        raise FlowtrainError(f"hooks: {name}: expected FILE.py:Class or module.Class")
    try:
        module = _run_file(source) if source.endswith(".py") else _import(source)
    except Exception as error:
        raise FlowtrainError(f"hooks: {source} cannot be loaded: {_describe(error)}") from error
    found = getattr(module, class_name, None)
    if not (isinstance(found, type) and issubclass(found, Hook)):
        raise FlowtrainError(f"hooks: {source} has no subclass of flowtrain.Hook named {class_name}")
    try:
        inspect.signature(found).bind(**dict.fromkeys(_wanted(found)))
    except TypeError as error:
        raise FlowtrainError(f"hooks: {name} is given only {' and '.join(_OFFERED)}: {error}") from error
    return found


def make_hook(kind: type[Hook], **offered: Any) -> Hook:
    """Pass the constructor a copy of `run_dir` and of `config`, if it has parameters of those names."""
    try:
        return kind(**{name: copy.deepcopy(offered[name]) for name in _wanted(kind)})
    except Exception as error:
        raise FlowtrainError(f"hooks: {kind.__name__} cannot be made: {_describe(error)}") from error


def try_hook(hook: Hook, method: str, *arguments: Any) -> bool:
    """Call one of the hook's methods, and return whether that worked. An error becomes a warning."""
    try:
        getattr(hook, method)(*arguments)
    except Exception as error:
        log.warning("%s.%s failed, so that hook is off: %s", type(hook).__name__, method, _describe(error))
        return False
    return True


def _wanted(kind: type[Hook]) -> list[str]:
    return [name for name in _OFFERED if name in inspect.signature(kind).parameters]


def _import(name: str) -> ModuleType:
    search_current_folder_for(name)
    return import_module(name)


def _run_file(name: str) -> ModuleType:
    path = user_path(name)
    spec = importlib.util.spec_from_file_location(f"_hook_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # dataclasses look it up
    spec.loader.exec_module(module)
    return module


def _describe(error: Exception) -> str:
    """The error, and the line of the user's code that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.filename != __file__ and "importlib" not in frame.filename]
    place = f" ({theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"
