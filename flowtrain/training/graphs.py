"""Record parts of a step as CUDA graphs, so that each then costs the host one launch."""

import logging
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from flowtrain.ops import routes
from flowtrain.training.graph_trial import noting_obstacles

Result = TypeVar("Result")
_MOST_TRIALS = 2  # the first step may also compile, or make something that later steps reuse
log = logging.getLogger(__name__)


@dataclass
class _Part:
    inputs: list[Tensor]  # at the addresses that the graph reads
    graph: Any = None
    result: Any = None


class Graphs:
    """If it is not `enabled`, it only calls the functions that it is given.

    A step must first pass a trial: it runs as ordinary code, with no hook on the model, and does nothing that
    a replay could not repeat. The next step is recorded, and later ones are replayed.
    """

    def __init__(
        self, model: nn.Module, device: torch.device, *, enabled: bool, captures_update: bool
    ) -> None:
        self.enabled, self._captures_update = enabled, captures_update
        self._model, self._device = model, device
        if enabled:
            self._stream = torch.cuda.Stream(device)
        self._parts: dict[tuple[str, int], _Part] = {}
        self._pool: Any = None
        self._replays = self._is_hooked = False
        self._trials_left = _MOST_TRIALS
        self._obstacles: list[str] = []

    def begin_step(self) -> None:
        """Replay nothing while a profiler is on, since it would see no operators or allocations."""
        if torch._C._autograd._profiler_enabled() or tracemalloc.is_tracing():
            self.release()
        if self._parts and not self._replays and not self._is_hooked:
            self._judge_last_step()
        self._obstacles = []

    def _judge_last_step(self) -> None:
        self._replays = not self._obstacles
        self._trials_left = 0 if self._replays else self._trials_left - 1
        if self._obstacles and not self._trials_left:
            log.warning("speed.cuda_graph is turned off, because the step %s", self._obstacles[0])
            self.release()
            self.enabled = False

    def make_room(self) -> None:
        """Free the graphs' memory if validation may need it. Recording them again takes little time."""
        if not self.enabled:
            return
        free_bytes, _ = torch.cuda.mem_get_info(self._device)
        if free_bytes < torch.cuda.memory_reserved(self._device):
            self.release()

    def release(self) -> None:
        if any(part.graph for part in self._parts.values()):
            torch.cuda.synchronize(self._device)  # a replay may still be running
        self._parts.clear()
        self._pool, self._replays = None, False

    def run(self, name: str, pairs: int, function: Callable[..., Result], *inputs: Tensor) -> Result:
        """Call `function`, or replay it. It must do the same work for the same `name` and number of `pairs`.

        All graphs share their memory, so a result is only valid until the next forward pass or update.
        """
        if not self.enabled:
            return function(*inputs)
        part = self._parts.get((name, pairs))
        if part is None or not self._replays:
            part = self._parts[name, pairs] = _Part([tensor.clone() for tensor in inputs])
            return self._call(name, function, part.inputs)
        for held, tensor in zip(part.inputs, inputs, strict=True):
            held.copy_(tensor)
        if part.graph is None:
            part.graph, self._pool = torch.cuda.CUDAGraph(), self._pool or torch.cuda.graph_pool_handle()
            # thread_local: the loader's thread may pin memory meanwhile.
            with torch.cuda.graph(part.graph, self._pool, self._stream, capture_error_mode="thread_local"):
                part.result = function(*part.inputs)
        part.graph.replay()
        return part.result

    def run_update(self, update: Callable[[Tensor], Tensor], loss: Tensor) -> Tensor:
        """Only a fused optimizer can be recorded. Any other decides on the host whether to step."""
        return self.run("update", 0, update, loss).clone() if self._captures_update else update(loss)

    def _call(self, name: str, function: Callable[..., Result], inputs: list[Tensor]) -> Result:
        """Libraries tune and compile in such a call, which a capture forbids."""
        is_tried = self._trials_left and not self._is_hooked and name != "update"
        trial = noting_obstacles(self._model, self._obstacles) if is_tried else nullcontext()
        with self._on_own_stream(), trial:
            result = function(*inputs)
        if name == "forward":  # not before it: `compare` has a hook there, which takes itself away
            self._is_hooked = not routes.may_be_replayed(self._model)
        return result

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Autograd ties a weight's gradient to the stream of its first use, which must be the capture's."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)
