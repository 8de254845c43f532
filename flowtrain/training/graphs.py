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
    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._parts: dict[tuple[str, int], _Part] = {}
        self._pools: dict[int, Any] = {}

    def begin_step(self) -> None:
        """A replay has no operators or allocations, so while a profiler records them, nothing is replayed."""
        if torch._C._autograd._profiler_enabled() or tracemalloc.is_tracing():
            self.release()

    def make_room(self) -> None:
        """For other work between steps, which cannot use the graphs' memory. Recording again takes little."""
        free_bytes, _ = torch.cuda.mem_get_info(self._device)
        if free_bytes < torch.cuda.memory_reserved(self._device):
            self.release()

    def release(self) -> None:
        if any(part.graph for part in self._parts.values()):
            torch.cuda.synchronize(self._device)  # a replay may still be running
        self._parts.clear()
        self._pools.clear()

    def run(self, name: str, pairs: int, function: Callable[..., Result], *inputs: Tensor) -> Result:
        """The first call runs `function`, and the second records it. From then on it is not called.

        So it must do the same work each time, and the next call overwrites its result. The parts for one
        number of pairs share their memory, and must keep their order.
        """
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

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Autograd ties a weight's gradient to the stream of its first use, which must be the capture's."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)
