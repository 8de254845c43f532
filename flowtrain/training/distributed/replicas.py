"""One copy of the network on each rank, kept in step by one exchange of all the gradients.

DistributedDataParallel would exchange them during backward, which then could not be replayed as a graph
without capturing NCCL too.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from flowtrain.errors import FlowtrainError
from flowtrain.profiling.clock import PhaseClock
from flowtrain.training.buffers import Buffers
from flowtrain.training.distributed.ranks import Ranks, on_all_ranks


class Replicas:
    """Gradients are summed and not averaged, since each loss is weighted by its fraction of the batch.

    Buffers follow rank 0's, as they do under DistributedDataParallel.
    """

    def __init__(self, weights: list[nn.Parameter], buffers: Buffers, batch_size: int, ranks: Ranks) -> None:
        """Give every rank the weights and buffers of rank 0. All ranks must call this together."""
        self.batch_size = batch_size  # over all ranks
        self.first_position = ranks.batch_positions(batch_size).start  # of this rank's pairs
        self._ranks, self._weights, self._buffers = ranks, weights, buffers
        self._reached: list[nn.Parameter] = []  # the weights that have a gradient on some rank
        self._blocks: list[Tensor] = []  # of memory, one for each type of number
        self._gradients: dict[Tensor, Tensor] = {}  # each weight's view of a block
        _broadcast([*(weight.detach() for weight in self._weights), *self._buffers.tensors()])

    @contextmanager
    def meeting_after(self, clock: PhaseClock) -> Iterator[None]:
        """Enclose the backward passes. One message then tells of any rank's error, and of its gradients."""
        error = None
        try:
            yield
        except FlowtrainError as own_error:
            error = own_error
        own = [error is not None, *(weight.grad is not None for weight in self._weights)]
        with clock.phase("rank_wait"):
            has_failed, *flags = self._ranks.any_of_each(own)
        if has_failed:
            raise on_all_ranks(self._ranks.gather_if_any(error)[0])
        self._reached = list(itertools.compress(self._weights, flags))

    def all_reduce(self, metrics: Tensor) -> None:
        """Sum the gradients and `metrics` in place, and share the buffers.

        As in a lone process, a weight has a gradient afterwards only if some pair of the batch reached it.
        """
        self._allocate([weight for weight in self._reached if weight not in self._gradients])
        for weight in self._reached:
            shared = self._gradients[weight]
            if weight.grad is None:
                weight.grad = shared.zero_()
            elif weight.grad is not shared:  # under CUDA graphs it stays there from the first step on
                weight.grad = shared.copy_(weight.grad.to_dense())
        for tensor in (*self._blocks, metrics):
            dist.all_reduce(tensor)
        _broadcast(self._buffers.tensors())

    def _allocate(self, weights: list[nn.Parameter]) -> None:
        for alike in _by_type(weights):
            # Each starts at a multiple of 16 bytes, or the fused optimizer could not move vectors.
            unit = 16 // alike[0].element_size()
            sizes = [-(-weight.numel() // unit) * unit for weight in alike]
            self._blocks.append(block := alike[0].new_zeros(sum(sizes)))
            for weight, place in zip(alike, block.split(sizes), strict=True):
                strides = torch.empty_like(weight, device="meta").stride()  # its layout, without any gaps
                self._gradients[weight] = place.as_strided(weight.shape, strides)


def _broadcast(tensors: list[Tensor]) -> None:
    for alike in _by_type(tensors):
        message = torch.cat([tensor.flatten() for tensor in alike])
        dist.broadcast(message.view(torch.uint8), 0)  # as bytes, since the backends lack some types
        for tensor, values in zip(alike, message.split([one.numel() for one in alike]), strict=True):
            tensor.copy_(values.view(tensor.shape))


def _by_type(tensors: Iterable[Tensor]) -> Iterable[list[Tensor]]:
    groups: dict[torch.dtype, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault(tensor.dtype, []).append(tensor)
    return groups.values()
