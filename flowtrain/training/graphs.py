"""Record parts of a step as CUDA graphs, so that each then costs the host one launch."""

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


@dataclass
class _Part:
    inputs: list[Tensor]  # at the addresses that the graph reads
    graph: Any = None
    result: Any = None


class Graphs:
    """If it is not `enabled`, it only calls the functions that it is given."""

    def __init__(self, device: torch.device, enabled: bool, captures_update: bool) -> None:
        self.enabled, self._captures_update, self._device = enabled, captures_update, device
        if enabled:
            self._stream = torch.cuda.Stream(device)
        self._parts: dict[tuple[str, int], _Part] = {}
        self._pools: dict[int, Any] = {}

    def begin_step(self) -> None:
        """Replay nothing while a profiler is on, since it would see no operators or allocations."""
        if torch._C._autograd._profiler_enabled() or tracemalloc.is_tracing():
            self.release()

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
        self._pools.clear()

    def run(self, name: str, pairs: int, function: Callable[..., Result], *inputs: Tensor) -> Result:
        """The first call runs `function`, and the second records it. Later calls only replay that.

        So `function` must do the same work each time, and each call overwrites the last one's result. The
        graphs for one number of `pairs` share their memory, so they must always run in the same order.
        """
        if not self.enabled:
            return function(*inputs)
        part = self._parts.get((name, pairs))
        if part is None:
            part = self._parts[name, pairs] = _Part([tensor.clone() for tensor in inputs])
            with self._on_own_stream():  # libraries tune and compile here, which a capture forbids
                return function(*part.inputs)
        for held, tensor in zip(part.inputs, inputs, strict=True):
            held.copy_(tensor)
        if part.graph is None:
            part.graph = torch.cuda.CUDAGraph()
            pool = self._pools.setdefault(pairs, torch.cuda.graph_pool_handle())
            # thread_local: the loader's thread may pin memory meanwhile.
            with torch.cuda.graph(part.graph, pool, self._stream, capture_error_mode="thread_local"):
                part.result = function(*part.inputs)
        part.graph.replay()
        return part.result

    def run_update(self, update: Callable[[Tensor], Tensor], loss: Tensor) -> Tensor:
        """Only a fused optimizer can be recorded. Any other decides on the host whether to step."""
        return self.run("update", 0, update, loss).clone() if self._captures_update else update(loss)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Autograd ties a weight's gradient to the stream of its first use, which must be the capture's."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)
