"""Read the batch of each step. A batch depends only on the seed and the step, not on who reads it."""

import logging
import shutil
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass

import cv2
import torch

from flowtrain.data.pipeline.augment_params import AugmentConfig, draw_params
from flowtrain.data.pipeline.batch import Collator, RawBatch
from flowtrain.data.pipeline.mixture import HeldOutError
from flowtrain.data.pipeline.sampler import sample_indices
from flowtrain.data.pipeline.shared_batches import SHARED_MEMORY
from flowtrain.data.pipeline.workers import Delivery, read_in_workers
from flowtrain.data.randomness import Stream, random_at, seeding_global_generators
from flowtrain.data.sample import FlowDataset, Sample
from flowtrain.devices import usable_cores
from flowtrain.errors import FlowtrainError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchReader:
    pairs: FlowDataset
    augment: AugmentConfig
    batch_size: int  # of all ranks together
    seed: int
    positions: range | None = None  # this rank's, in the batch; None: all
    substitutes: int = 0  # how many other pairs to try in place of an unreadable one
    runs_own_code: bool = False  # The user's data set may draw from the global generators.

    def batch(self, step: int) -> RawBatch:
        return self.read(step)[0]

    def read(self, step: int) -> Delivery:
        """Return the batch, and the error message of each pair that had to be replaced."""
        positions = self.positions or range(self.batch_size)
        collator, unreadable = Collator(len(positions)), list[str]()
        for position in positions:
            collator.add(self._sample(step * self.batch_size + position, unreadable))
        # These are drawn after all the reading, which is faster than alternating the two.
        params = [
            draw_params(self.augment, size, random_at(Stream.AUGMENTATION, self.seed, step, position))
            for position, size in zip(positions, collator.sizes, strict=True)
        ]
        return collator.batch(params, self.augment.crop), unreadable

    def names(self, step: int) -> list[str]:
        """The names of the pairs in the step's whole batch. This reads them again."""
        numbers = range(step * self.batch_size, (step + 1) * self.batch_size)
        return [self._sample(number, []).name for number in numbers]

    def _sample(self, number: int, unreadable: list[str]) -> Sample:
        faults = []
        seeding = seeding_global_generators(Stream.OWN_ITEM, self.seed, number)
        with seeding if self.runs_own_code else nullcontext():
            for index in sample_indices(self.pairs, self.seed, number):
                try:
                    return self.pairs[index]
                except HeldOutError:
                    continue
                except FlowtrainError as error:
                    faults.append(error)
                    unreadable.append(str(error))
                if len(faults) > self.substitutes:
                    break
        if not faults:
            raise FlowtrainError("every training pair is a validation pair; check data.validation")
        if len(faults) == 1:
            raise faults[0]
        raise FlowtrainError(f"{faults[0]}\nNone of {len(faults) - 1} other pairs could be read in its place")


def load_batches(
    reader: BatchReader,
    steps: range,
    workers: int,
    device: torch.device,
    on_unreadable: Callable[[list[str]], None],
    timeout_minutes: float,
    while_waiting: Callable[[], None],
) -> Generator[RawBatch, None, None]:
    """The batches of `steps`, in order. Closing the generator stops the workers."""
    cv2.setNumThreads(0)  # before the fork, which OpenCV's thread pool does not survive
    if workers:
        pinned = device.type == "cuda"
        deliveries = read_in_workers(reader.read, steps, workers, pinned, timeout_minutes, while_waiting)
    else:
        deliveries = (reader.read(step) for step in steps)
    with closing(deliveries):
        for batch, unreadable in deliveries:
            on_unreadable(unreadable)
            yield batch if workers or device.type != "cuda" else RawBatch(*(t.pin_memory() for t in batch))


def choose_workers(device: torch.device, batch_bytes: int, ranks_on_node: int = 1) -> int:
    if device.type != "cuda":
        return 0  # workers would compete with the network for its cores
    workers = min(8, max(0, usable_cores() // ranks_on_node - 1))
    # Each worker needs up to three batches of shared memory, of which a container may have only 64 MB.
    each = 3 * batch_bytes * ranks_on_node
    room = shutil.disk_usage(SHARED_MEMORY).free // each if SHARED_MEMORY.is_dir() else workers
    if room < workers:
        log.warning(
            "%s has room for only %d loader workers; in Docker, raise --shm-size", SHARED_MEMORY, room
        )
    return min(workers, room)
