"""Pass batches from loader workers through a ring of files in shared memory.

torch's DataLoader would make a new mapping and a socket connection for each tensor. For large frames, that
keeps the receiving thread busy for longer than a GPU takes for the step. These files, or slots, are reused.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from flowtrain.data.pipeline.batch import RawBatch

SHARED_MEMORY = Path("/dev/shm")


@contextmanager
def open_slots(count: int) -> Iterator[list[int]]:
    """Yield file descriptors for forked workers to inherit. The files have no names, so none can leak."""
    folder = SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else None
    with ExitStack() as stack:
        yield [stack.enter_context(tempfile.TemporaryFile(dir=folder)).fileno() for _ in range(count)]


@dataclass(frozen=True)
class SharedBatch:
    """A batch that lies in a slot. It must be collected before the slot is used again."""

    slot: int
    specs: list[tuple[torch.Size, torch.dtype]]  # of its tensors

    @classmethod
    def of(cls, batch: RawBatch, slot: int) -> "SharedBatch":
        with open(slot, "wb", closefd=False) as file:
            file.seek(0)
            file.writelines(_bytes_of(tensor.contiguous()) for tensor in batch)
        return cls(slot, [(tensor.shape, tensor.dtype) for tensor in batch])

    def collect(self, pinned: bool = False) -> RawBatch:
        batch = RawBatch(*(torch.empty(shape, dtype=dtype, pin_memory=pinned) for shape, dtype in self.specs))
        with open(self.slot, "rb", closefd=False) as file:
            file.seek(0)
            for tensor in batch:
                file.readinto(_bytes_of(tensor))
        return batch

    def pin_memory(self) -> RawBatch:
        """When the batch is for a GPU, torch's DataLoader calls this on its pinning thread."""
        return self.collect(pinned=True)


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.numpy().data.cast("B")
