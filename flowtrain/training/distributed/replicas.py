"""One copy of the network on each rank, kept in step by one exchange of all the gradients.

DistributedDataParallel would exchange them during backward, which then could not be replayed as a graph
without capturing NCCL too.
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn


class Replicas:
    """Gradients are summed and not averaged, since each loss is weighted by its fraction of the batch."""

    def __init__(self, model: nn.Module, batch_size: int) -> None:
        """Give every rank the weights of rank 0. All ranks must call this together."""
        self.batch_size = batch_size  # over all ranks
        self._weights = list(model.parameters())
        self._gradients: Tensor | None = None
        for weight in self._weights:
            dist.broadcast(_in_memory_order(weight.detach()), 0)

    def all_reduce(self, metrics: Tensor) -> None:
        """Sum the gradients and `metrics` in place. Afterwards gradients must be zeroed, not set to None."""
        if self._gradients is None:
            self._gradients = _flatten_gradients(self._weights)
        dist.all_reduce(self._gradients)
        dist.all_reduce(metrics)


def _flatten_gradients(weights: list[nn.Parameter]) -> Tensor:
    """Return one buffer that all the gradients are views of. A weight with no gradient is left out."""
    reached = [(weight, weight.grad) for weight in weights if weight.grad is not None]
    # Each starts at a multiple of 16 bytes, or the fused optimizer could not move vectors.
    sizes = [-(-gradient.numel() // 4) * 4 for _, gradient in reached]
    buffer = torch.zeros(sum(sizes), dtype=weights[0].dtype, device=weights[0].device)
    for (weight, gradient), place in zip(reached, buffer.split(sizes), strict=True):
        weight.grad = place.as_strided(weight.shape, weight.stride()).copy_(gradient)
    return buffer


def _in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.as_strided([tensor.numel()], [1])
