"""One copy of the network on each rank, kept in step by one exchange of all the gradients.

DistributedDataParallel would exchange them during backward, which then could not be replayed as a graph
without capturing NCCL too.
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn


class Replicas:
    """Gradients are summed, not averaged: each pass weighs its loss by its share of the global batch."""

    def __init__(self, model: nn.Module) -> None:
        """Every rank gets the first one's weights."""
        self._weights = list(model.parameters())
        self._gradients: Tensor | None = None
        for weight in self._weights:
            dist.broadcast(_in_memory_order(weight.detach()), 0)

    def add_up(self, figures: Tensor) -> None:
        """The gradients and `figures`, in place. From now on gradients must be zeroed, not set to None."""
        if self._gradients is None:
            self._gradients = _share_one_buffer(self._weights)
        dist.all_reduce(self._gradients)
        dist.all_reduce(figures)


def _share_one_buffer(weights: list[nn.Parameter]) -> Tensor:
    """Makes the gradients views of it. A weight that the loss does not reach keeps having none."""
    reached = [(weight, weight.grad) for weight in weights if weight.grad is not None]
    # Each starts at a multiple of 16 bytes, or the fused optimizer could not move vectors.
    sizes = [-(-gradient.numel() // 4) * 4 for _, gradient in reached]
    buffer = torch.zeros(sum(sizes), dtype=weights[0].dtype, device=weights[0].device)
    for (weight, gradient), place in zip(reached, buffer.split(sizes), strict=True):
        weight.grad = place.as_strided(weight.shape, weight.stride()).copy_(gradient)
    return buffer


def _in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.as_strided([tensor.numel()], [1])
