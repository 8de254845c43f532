"""Training batches, as a function of the seed and the step."""

import logging
import shutil
from collections.abc import Generator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from flowtrain.data.augment_params import AugmentConfig, draw_params
from flowtrain.data.batch import RawBatch, collate
from flowtrain.data.mixture import Mixture
from flowtrain.data.randomness import Stream, random_at
from flowtrain.data.sample import FlowDataset
from flowtrain.devices import usable_cores
from flowtrain.errors import FlowtrainError

_SHARED_MEMORY = Path("/dev/shm")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchSource(Dataset[RawBatch | FlowtrainError]):
    pairs: FlowDataset
    augment: AugmentConfig
    batch_size: int
    seed: int

    def batch(self, step: int) -> RawBatch:
        samples, params = [], []
        for position in range(self.batch_size):
            index = self._index(step * self.batch_size + position)
            sample = self.pairs[index]
            random = random_at(Stream.AUGMENTATION, self.seed, step, position)
            samples.append(sample)
            params.append(draw_params(self.augment, (sample.flow.shape[0], sample.flow.shape[1]), random))
        return collate(samples, params, self.augment.crop)

    def _index(self, place: int) -> int:
        """Passes over a data set follow each other with no gap, each in its own order."""
        start, count, streams = 0, len(self.pairs), list[int]()
        if isinstance(self.pairs, Mixture):
            which, place = self.pairs.turn(place)
            start, count, streams = self.pairs.starts[which], len(self.pairs.sets[which]), [which]
        passes, place = divmod(place, count)
        return start + int(_order(count, self.seed, passes, *streams)[place])

    def __getitem__(self, step: int) -> RawBatch | FlowtrainError:
        try:
            return self.batch(step)
        except FlowtrainError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback


def load_batches(
    source: BatchSource, steps: range, workers: int, device: torch.device
) -> Generator[RawBatch, None, None]:
    """The batches of `steps`, in order. Closing the generator stops the workers."""
    _use_one_thread()  # before the fork, which OpenCV's thread pool does not survive
    loader = DataLoader(
        source,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_use_one_thread,
        generator=torch.Generator(),  # leaves torch's global random state alone
    )
    for batch in loader:
        if isinstance(batch, FlowtrainError):
            raise batch
        yield batch


def choose_workers(device: torch.device, batch_bytes: int) -> int:
    if device.type != "cuda":
        return 0  # workers would compete with the network for its cores
    workers = min(8, usable_cores() - 1)
    # Each worker keeps two batches in shared memory, of which a container may have only 64 MB.
    room = shutil.disk_usage(_SHARED_MEMORY).free // (3 * batch_bytes) if _SHARED_MEMORY.is_dir() else workers
    if room < workers:
        log.warning(
            "%s has room for only %d loader workers; in Docker, raise --shm-size", _SHARED_MEMORY, room
        )
    return min(workers, room)


@lru_cache(maxsize=16)  # a mixture's sets are each in a pass of their own
def _order(count: int, *position: int) -> NDArray[np.int64]:
    return random_at(Stream.ORDER, *position).permutation(count)


def _use_one_thread(_worker: int = 0) -> None:
    cv2.setNumThreads(0)
