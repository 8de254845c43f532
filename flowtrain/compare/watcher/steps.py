"""Find a script's steps and phases, from the calls that it makes to torch.

    data wait   a DataLoader is asked for a training batch
    forward     from the first call of a module, until the next phase
    backward    torch.autograd.backward, which Tensor.backward calls
    optimizer   Optimizer.step, less the closure that it is given
    other       the rest, such as logging, clipping, validation and checkpoints

A step ends when the optimizer has stepped. With several optimizers, the one that steps most often counts.
"""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import FunctionType
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.data import DataLoader

is_compiling: Callable[[], bool] = getattr(torch.compiler, "is_compiling", lambda: False)


class Listener:
    """A listener is told what the script does. A step calls these methods in this order."""

    def on_phase(self, phase: str) -> None: ...
    def on_batch(self, batch: Any, batches_per_epoch: int | None) -> None: ...
    def before_forward(self, inputs: Any) -> None: ...
    def before_backward(self, losses: Any) -> None: ...
    def after_backward(self) -> None: ...
    def before_update(self, optimizer: Any) -> None: ...
    def after_update(self, optimizer: Any) -> None: ...
    def after_step(self) -> None: ...


class StepFinder:
    def __init__(self, listeners: list[Listener]) -> None:
        self._listeners = listeners
        self._thread = threading.get_ident()  # the one that trains; others may read ahead or log
        self._lead: int | None = None  # the optimizer whose steps are counted
        self._stepped: set[int] = set()  # the other optimizers that have stepped since it did
        self._update_depth = self._backward_depth = self._compiled_depth = 0
        self._saw_forward, self._sees_forwards = False, True
        self._captured: Any = None
        self._optimizers_of_graphs: dict[int, Any] = {}
        self._is_reading = self._is_hidden_from_dynamo = False
        self._watch_loaders()
        self._watch_modules()
        self._watch_backward()
        self._watch_optimizers()
        self._watch_compiled_code()
        self._watch_cuda_graphs()
        os.register_at_fork(after_in_child=self._leave_to_the_parent)

    def _tell(self, event: str, *arguments: Any) -> None:
        for listener in self._listeners:
            getattr(listener, event)(*arguments)

    def _enter(self, phase: str) -> None:
        self._hooks.pop(self._key, None)
        self._tell("on_phase", phase)

    def _idle(self) -> None:
        """Waits for the next phase. If the forward pass calls no module that we can see, it begins here."""
        self._enter("other" if self._sees_forwards or not torch.is_grad_enabled() else "forward")
        if not self._compiled_depth:
            self._hooks[self._key] = self._first_module_call

    def _leave_to_the_parent(self) -> None:
        """After a fork, stops watching in a loader's worker. A forked rank goes on being watched."""
        self._thread = 0 if self._is_reading else threading.get_ident()

    # Data

    def _watch_loaders(self) -> None:
        start, watched = DataLoader.__iter__, set()

        @functools.wraps(start)
        def __iter__(loader: Any) -> Any:
            with self._reading():
                iterator = start(loader)
            if type(iterator) not in watched:  # not a proxy, since libraries test the iterator's type
                watched.add(type(iterator))
                self._watch_iterators(type(iterator))
            return iterator

        DataLoader.__iter__ = __iter__  # type: ignore[method-assign]

    def _watch_iterators(self, kind: Any) -> None:
        fetch = kind.__next__

        @functools.wraps(fetch)
        def __next__(iterator: Any) -> Any:
            with self._reading() as is_training_data:
                batch = fetch(iterator)
                if is_training_data:
                    self._tell("on_batch", batch, _length(iterator))
            return batch

        kind.__next__ = __next__

    @contextmanager
    def _reading(self) -> Iterator[bool]:
        if self._is_reading or threading.get_ident() != self._thread:
            yield False
            return
        self._is_reading = True
        self._enter("data_wait" if torch.is_grad_enabled() else "other")
        try:
            yield torch.is_grad_enabled()
        finally:
            self._is_reading = False
            self._idle()

    # Forward

    def _watch_modules(self) -> None:
        """The hook takes itself away at the first call, so no module within that one ever sees a hook."""
        handle: Any = register_module_forward_pre_hook(self._first_module_call)
        self._hooks, self._key = handle.hooks_dict_ref(), handle.id  # a new key might make torch recompile
        warnings.filterwarnings("ignore", ".*when there are global hooks on modules")

    def _first_module_call(self, module: Any, inputs: Any) -> None:
        if is_compiling() or threading.get_ident() != self._thread:
            return
        if torch.is_grad_enabled() or module.training:
            self._begin_forward(inputs)
            return
        self._enter("other")

        def after_validating(*_: Any) -> None:
            handle.remove()
            self._idle()

        with suppress(RuntimeError):  # a scripted module takes no hook
            handle = module.register_forward_hook(after_validating)

    def _begin_forward(self, inputs: Any) -> None:
        self._saw_forward = True
        self._enter("forward")
        self._tell("before_forward", inputs)

    def _watch_compiled_code(self) -> None:
        """A compiled function must not find the module hook, which would become a part of its graph."""
        compile_it = torch.compile

        @functools.wraps(compile_it)
        def compile(model: Any = None, **options: Any) -> Any:
            self._hide_from_dynamo()
            compiled = compile_it(model, **options)
            is_function = model is not None and isinstance(compiled, FunctionType)
            return self._watched_function(compiled) if is_function else compiled

        torch.compile = compile

    def _watched_function(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compiled)
        def watched(*arguments: Any, **options: Any) -> Any:
            if is_compiling() or threading.get_ident() != self._thread:
                return compiled(*arguments, **options)
            was_idle, is_training = self._hooks.pop(self._key, None), torch.is_grad_enabled()
            if was_idle and is_training:
                self._begin_forward(arguments)
            self._compiled_depth += 1
            try:
                return compiled(*arguments, **options)
            finally:
                self._compiled_depth -= 1
                if was_idle and not (is_training and self._saw_forward):  # it was a whole step, or none
                    self._idle()

        return watched

    def _hide_from_dynamo(self) -> None:
        """A compiled step has graph breaks at these calls anyway, and our code must run there as Python."""
        if not self._is_hidden_from_dynamo:
            self._is_hidden_from_dynamo = True
            for name in (
                "begin_backward",
                "end_backward",
                "begin_optimizer",
                "end_optimizer",
                "begin_update",
            ):
                setattr(self, f"_{name}", torch.compiler.disable(getattr(self, f"_{name}")))

    # Backward

    def _watch_backward(self) -> None:
        run = torch.autograd.backward

        @functools.wraps(run)
        def backward(tensors: Any, *arguments: Any, **options: Any) -> None:
            self._begin_backward(tensors)
            try:
                run(tensors, *arguments, **options)
            finally:
                self._end_backward()

        torch.autograd.backward = backward

    def _begin_backward(self, losses: Any) -> None:
        self._backward_depth += 1
        if self._backward_depth == 1:  # activation checkpointing calls it from within
            self._thread = threading.get_ident()
            self._enter("backward")
            self._tell("before_backward", losses)

    def _end_backward(self) -> None:
        self._backward_depth -= 1
        if not self._backward_depth:
            self._tell("after_backward")
            self._sees_forwards, self._saw_forward = self._saw_forward, False
            self._enter("other")
            if self._sees_forwards:
                self._idle()

    # Optimizer

    def _watch_optimizers(self) -> None:
        hooks = import_module("torch.optim.optimizer")
        hooks.register_optimizer_step_pre_hook(lambda *call: self._begin_optimizer(*call))
        hooks.register_optimizer_step_post_hook(lambda optimizer, *_: self._end_optimizer(optimizer))

    def _begin_optimizer(self, optimizer: Any, arguments: Any, options: Any) -> Any:
        self._update_depth += 1
        if self._update_depth > 1:  # one optimizer wraps another
            return None
        closure = options.get("closure") or next(iter(arguments[1:]), None)
        if not callable(closure):
            self._begin_update(optimizer)
            return None
        calls = 0

        def watched(*given: Any, **named: Any) -> Any:
            """Lightning's closure holds the whole forward and backward pass, and L-BFGS calls it often."""
            nonlocal calls
            if calls:
                self._idle()
            loss = closure(*given, **named)
            self._begin_update(optimizer, is_first=not calls)
            calls += 1
            return loss

        if options.get("closure"):
            return arguments, {**options, "closure": watched}
        return (arguments[0], watched, *arguments[2:]), options

    def _begin_update(self, optimizer: Any, is_first: bool = True) -> None:
        self._enter("optimizer")
        if is_capturing():
            self._captured = optimizer
        elif is_first:
            self._tell("before_update", optimizer)

    def _end_optimizer(self, optimizer: Any) -> None:
        self._update_depth -= 1
        if not self._update_depth and not is_capturing():
            self._end_update(optimizer)

    def _end_update(self, optimizer: Any) -> None:
        self._tell("after_update", optimizer)
        if self._lead in (None, id(optimizer)) or id(optimizer) in self._stepped:
            self._lead, self._stepped = id(optimizer), set()
            self._tell("after_step")
        else:
            self._stepped.add(id(optimizer))
        self._idle()

    def _watch_cuda_graphs(self) -> None:
        """A graph that holds an optimizer's step runs no Python, so each replay stands for that step."""
        kind: Any = torch.cuda.CUDAGraph
        end_capture, replay_it = kind.capture_end, kind.replay

        def capture_end(graph: Any) -> None:
            end_capture(graph)
            self._optimizers_of_graphs[id(graph)], self._captured = self._captured, None

        def replay(graph: Any) -> None:
            optimizer = self._optimizers_of_graphs.get(id(graph))
            if optimizer is not None:
                self._begin_update(optimizer)
            replay_it(graph)
            if optimizer is not None:
                self._end_update(optimizer)

        kind.capture_end, kind.replay = capture_end, replay


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def own_rank(alone: int | None = 0) -> int | None:
    distributed = torch.distributed
    return distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else alone


def _length(iterator: Any) -> int | None:
    try:
        return len(iterator)
    except (TypeError, NotImplementedError):
        return None
