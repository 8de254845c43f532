"""CUDA graphs' rules on a CPU: a capture changes nothing, and a replay repeats the recorded operators.

It repeats them on the same tensors with the same numbers, and runs no Python, so whatever a step
takes from the host goes stale here as it would on a GPU.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def bytes_of(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.before = [], {}

    def __torch_dispatch__(self, operator, _types, arguments=(), keywords=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a capture cannot read a value"
        for tensor in tree_leaves(arguments):
            if isinstance(tensor, torch.Tensor) and tensor.untyped_storage().data_ptr() not in self.before:
                self.before[tensor.untyped_storage().data_ptr()] = bytes_of(tensor), bytes_of(tensor).clone()
        result = operator(*arguments, **keywords or {})
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags):
            self.calls.append((operator, arguments, keywords or {}, result))
        return result

    def replay(self):
        with torch._C._AutoDispatchBelowADInplaceOrView():  # autograd does not see a replay
            for operator, arguments, keywords, result in self.calls:
                fresh = operator(*arguments, **keywords)
                for held, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if isinstance(held, torch.Tensor) and held is not new:
                        held.data.copy_(new)


@contextmanager
def capture(graph, *_, **__):
    with graph:
        yield
    for memory, values in graph.before.values():
        memory.copy_(values)


def install(monkeypatch):
    stream = SimpleNamespace(wait_stream=lambda _: None)
    stand_ins = {"CUDAGraph": Graph, "graph": capture, "graph_pool_handle": object, "stream": nullcontext}
    for name, value in (stand_ins | dict.fromkeys(("Stream", "current_stream"), lambda _: stream)).items():
        monkeypatch.setattr(torch.cuda, name, value)
