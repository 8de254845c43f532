"""CUDA graphs' rules on a CPU: a capture changes nothing, and a replay repeats the recorded operators.

It repeats them on the same tensors with the same numbers, and runs no Python, so whatever a step
takes from the host goes stale here as it would on a GPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Graph(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any, Any]] = []
        self.before: dict[int, tuple[Tensor, Tensor]] = {}  # each storage's bytes, and a copy of them

    def __torch_dispatch__(
        self, operator: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a capture cannot read a value"
        for tensor in tree_leaves(arguments):
            if isinstance(tensor, Tensor) and tensor.untyped_storage().data_ptr() not in self.before:
                memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
                self.before[tensor.untyped_storage().data_ptr()] = memory, memory.clone()
        result = operator(*arguments, **keywords or {})
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags):
            self.calls.append((operator, arguments, keywords or {}, result))
        return result

    def replay(self) -> None:
        with torch._C._AutoDispatchBelowADInplaceOrView():  # autograd does not see a replay
            for operator, arguments, keywords, result in self.calls:
                fresh = operator(*arguments, **keywords)
                for held, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if isinstance(held, Tensor) and held is not new:
                        held.data.copy_(new)


@contextmanager
def capture(graph: Graph, *_: object, **__: object) -> Iterator[None]:
    with graph:
        yield
    for memory, values in graph.before.values():
        memory.copy_(values)


def stand_ins() -> dict[str, Any]:
    """For the names in `torch.cuda` that graphs and streams use."""
    stream = SimpleNamespace(wait_stream=lambda _: None)
    return {
        "CUDAGraph": Graph,
        "graph": capture,
        "graph_pool_handle": object,
        "stream": nullcontext,
        **dict.fromkeys(("Stream", "current_stream"), lambda *_: stream),
        "get_sync_debug_mode": lambda: 0,
        **dict.fromkeys(("synchronize", "_sleep", "set_sync_debug_mode"), lambda *_: None),
    }
