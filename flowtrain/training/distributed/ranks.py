"""The processes of a run, and the messages between them. A lone process is rank 0 in a world of 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from flowtrain.errors import FlowtrainError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """Every rank must make the same calls in the same order. They go through gloo, so no GPU is awaited."""

    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1  # the ranks on this node
    group: Any = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def batch_positions(self, batch_size: int) -> range:
        """The part of the whole batch that this rank trains on."""
        if batch_size < self.world_size:
            raise FlowtrainError(
                f"train.batch_size={batch_size} is shared among all ranks, and leaves some of the "
                f"{self.world_size} with no pair; use at most {batch_size} ranks, or a larger batch"
            )
        start, stop = (rank * batch_size // self.world_size for rank in (self.rank, self.rank + 1))
        return range(start, stop)

    def all_gather(self, value: Value) -> list[Value]:
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def gather_if_any(self, value: Value | None) -> list[Value]:
        """All ranks' values that are not None. When there are none, this costs one small message."""
        if self.world_size > 1:
            has_any = torch.tensor([value is not None], dtype=torch.int32)
            dist.all_reduce(has_any, group=self.group)
            if not has_any:
                return []
        return [one for one in self.all_gather(value) if one is not None]

    def any_of_each(self, flags: list[bool]) -> list[bool]:
        """For each place in the list, whether any rank's flag is set."""
        counts = torch.tensor(flags, dtype=torch.int32)
        if self.world_size > 1:
            dist.all_reduce(counts, group=self.group)
        return counts.bool().tolist()

    def broadcast(self, value: Value) -> Value:
        """Return rank 0's value on every rank."""
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values, 0, self.group)
        return values[0]

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """If the block raises a FlowtrainError on one rank, raise it on all, so that none is left waiting."""
        own_error = None
        try:
            yield
        except FlowtrainError as error:
            own_error = error
        if errors := self.gather_if_any(own_error):
            raise on_all_ranks(errors[0])


def on_all_ranks(error: FlowtrainError) -> FlowtrainError:
    error.on_all_ranks = True
    return error
