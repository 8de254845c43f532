"""Load the hooks that a config names, and keep a fault in one from ending the run."""

import copy
import importlib.util
import inspect
import logging
import sys
import traceback
from importlib import import_module
from types import ModuleType
from typing import Any

from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError
from flowtrain.hooks.base import Hook, Progress
from flowtrain.paths import user_path
from flowtrain.profiling.records import EpochRecord

_OFFERED = ("run_dir", "config")
log = logging.getLogger(__name__)


def find_hook(name: str) -> type[Hook]:
    """`name` is FILE.py:Class, module:Class or module.Class."""
    source, _, class_name = name.rpartition(":" if ":" in name else ".")
    if not source or name.endswith(".py"):
        raise FlowtrainError(f"hooks: {name}: expected FILE.py:Class or module.Class")
    try:
        module = _run_file(source) if source.endswith(".py") else import_module(source)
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
    """With copies of those of `run_dir` and `config` that its constructor names."""
    try:
        return Guarded(kind(**{name: copy.deepcopy(offered[name]) for name in _wanted(kind)}))
    except Exception as error:
        raise FlowtrainError(f"hooks: {kind.__name__} cannot be made: {_describe(error)}") from error


def _wanted(kind: type[Hook]) -> list[str]:
    return [name for name in _OFFERED if name in inspect.signature(kind).parameters]


def _run_file(name: str) -> ModuleType:
    path = user_path(name)
    spec = importlib.util.spec_from_file_location(f"_hook_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # dataclasses look it up
    spec.loader.exec_module(module)
    return module


def _describe(error: Exception) -> str:
    frames = [
        f
        for f in traceback.extract_tb(error.__traceback__)
        if f.filename != __file__ and "importlib" not in f.filename
    ]
    return f"{type(error).__name__}: {error}" + (
        f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    )


class Guarded(Hook):
    """After an error, the hook is only closed."""

    def __init__(self, hook: Hook) -> None:
        self._hook, self._is_on = hook, True

    def before_training(self) -> None:
        self._call("before_training")

    def on_starting_scores(self, scores: dict[str, float], validated_on: str) -> None:
        self._call("on_starting_scores", scores, validated_on)

    def after_step(self, step: int) -> None:
        self._call("after_step", step)

    def on_progress(self, progress: Progress) -> None:
        self._call("on_progress", progress)

    def on_pictures(self, step: int, pictures: dict[str, Frame]) -> None:
        self._call("on_pictures", step, pictures)

    def before_checkpoint(self, step: int) -> None:
        self._call("before_checkpoint", step)

    def after_epoch(self, record: EpochRecord) -> None:
        self._call("after_epoch", record)

    def close(self) -> None:
        self._call("close")
        self._is_on = False

    def _call(self, method: str, *arguments: Any) -> None:
        try:
            if self._is_on:
                getattr(self._hook, method)(*arguments)
        except Exception as error:
            log.warning(
                "%s.%s failed, so that hook is off: %s", type(self._hook).__name__, method, _describe(error)
            )
            if method != "close":
                self.close()
