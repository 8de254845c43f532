"""Pass batches from loader workers through a ring of files in shared memory.

torch would share each tensor through a new mapping and a socket connection of its own, which for large
frames takes the receiving thread longer than a GPU takes for the step.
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
    """File descriptors, for forked workers to inherit. The files have no names, so no kill leaves one."""
    folder = SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else None
    with ExitStack() as stack:
        yield [stack.enter_context(tempfile.TemporaryFile(dir=folder)).fileno() for _ in range(count)]


@dataclass(frozen=True)
class Parcel:
    """A batch that lies in a slot. It must be collected before the slot is used again."""

    slot: int
    kinds: list[tuple[torch.Size, torch.dtype]]

    @classmethod
    def of(cls, batch: RawBatch, slot: int) -> "Parcel":
        with open(slot, "wb", closefd=False) as file:
            file.seek(0)
            file.writelines(_bytes_of(tensor.contiguous()) for tensor in batch)
        return cls(slot, [(tensor.shape, tensor.dtype) for tensor in batch])

    def collect(self, pinned: bool = False) -> RawBatch:
        batch = RawBatch(*(torch.empty(shape, dtype=dtype, pin_memory=pinned) for shape, dtype in self.kinds))
        with open(self.slot, "rb", closefd=False) as file:
            file.seek(0)
            for tensor in batch:
                file.readinto(_bytes_of(tensor))
        return batch

    def pin_memory(self) -> RawBatch:
        """torch's loader calls this on its own thread, for a GPU."""
        return self.collect(pinned=True)


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.numpy().data.cast("B")
