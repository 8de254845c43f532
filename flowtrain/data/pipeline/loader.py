"""Training batches, as a function of the seed and the step."""

import itertools
import logging
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from flowtrain.data.pipeline.augment_params import AugmentConfig, draw_params
from flowtrain.data.pipeline.batch import Collator, RawBatch
from flowtrain.data.pipeline.handover import SHARED_MEMORY
from flowtrain.data.pipeline.mixture import Mixture
from flowtrain.data.pipeline.workers import Delivery, read_in_workers
from flowtrain.data.randomness import Stream, random_at
from flowtrain.data.sample import FlowDataset, Sample
from flowtrain.devices import usable_cores
from flowtrain.errors import FlowtrainError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchSource:
    pairs: FlowDataset
    augment: AugmentConfig
    batch_size: int  # of all ranks together
    seed: int
    positions: range | None = None  # this rank's, in the batch; None: all
    substitutes: int = 0  # how many other pairs to try in place of an unreadable one

    def batch(self, step: int) -> RawBatch:
        return self.read(step)[0]

    def read(self, step: int) -> Delivery:
        positions = self.positions or range(self.batch_size)
        collator, unreadable = Collator(len(positions)), list[str]()
        for position in positions:
            collator.add(self._sample(step * self.batch_size + position, unreadable))
        # After all reading, which would push this code out of the cache between pairs.
        params = [
            draw_params(self.augment, size, random_at(Stream.AUGMENTATION, self.seed, step, position))
            for position, size in zip(positions, collator.sizes, strict=True)
        ]
        return collator.batch(params, self.augment.crop), unreadable

    def names(self, step: int) -> list[str]:
        """Of the pairs in the whole batch, which it reads again."""
        places = range(step * self.batch_size, (step + 1) * self.batch_size)
        return [self._sample(place, []).name for place in places]

    def _sample(self, place: int, unreadable: list[str]) -> Sample:
        faults = []
        for index in itertools.islice(self._indices(place), 1 + self.substitutes):
            try:
                return self.pairs[index]
            except FlowtrainError as error:
                faults.append(error)
                unreadable.append(str(error))
        if len(faults) == 1:
            raise faults[0]
        raise FlowtrainError(f"{faults[0]}\nNone of {len(faults) - 1} other pairs could be read in its place")

    def _indices(self, place: int) -> Iterator[int]:
        """The pair for a place, then its substitutes from the same data set.

        Passes over a data set follow each other with no gap, each in its own order.
        """
        start, count, streams, turn = 0, len(self.pairs), list[int](), place
        if isinstance(self.pairs, Mixture):
            which, turn = self.pairs.turn(place)
            start, count, streams = self.pairs.starts[which], len(self.pairs.sets[which]), [which]
        passes, turn = divmod(turn, count)
        order = _order(count, self.seed, passes, *streams)
        yield start + int(order[turn])
        # Not the next in the order, which is likely to be in this batch already.
        offset = int(random_at(Stream.SUBSTITUTE, self.seed, place).integers(count))
        others = ((offset + n) % count for n in range(count))
        yield from (start + int(order[other]) for other in others if other != turn)


def load_batches(
    source: BatchSource,
    steps: range,
    workers: int,
    device: torch.device,
    on_unreadable: Callable[[list[str]], None] = lambda _: None,
    timeout_minutes: float = 0,
    while_waiting: Callable[[], None] = lambda: None,
) -> Generator[RawBatch, None, None]:
    """The batches of `steps`, in order. Closing the generator stops the workers."""
    cv2.setNumThreads(0)  # before the fork, which OpenCV's thread pool does not survive
    if workers:
        pinned = device.type == "cuda"
        deliveries = read_in_workers(source.read, steps, workers, pinned, timeout_minutes, while_waiting)
    else:
        deliveries = (source.read(step) for step in steps)
    with closing(deliveries):
        for batch, unreadable in deliveries:
            on_unreadable(unreadable)
            yield batch if workers or device.type != "cuda" else RawBatch(*(t.pin_memory() for t in batch))


def choose_workers(device: torch.device, batch_bytes: int, ranks_on_node: int = 1) -> int:
    if device.type != "cuda":
        return 0  # workers would compete with the network for its cores
    workers = min(8, max(0, usable_cores() // ranks_on_node - 1))
    # Each worker keeps two batches in shared memory, of which a container may have only 64 MB.
    each = 3 * batch_bytes * ranks_on_node
    room = shutil.disk_usage(SHARED_MEMORY).free // each if SHARED_MEMORY.is_dir() else workers
    if room < workers:
        log.warning(
            "%s has room for only %d loader workers; in Docker, raise --shm-size", SHARED_MEMORY, room
        )
    return min(workers, room)


@lru_cache(maxsize=16)  # a mixture's sets are each in a pass of their own
def _order(count: int, *position: int) -> NDArray[np.int64]:
    return random_at(Stream.ORDER, *position).permutation(count)
