"""Which pair comes when. The order depends on the seed alone, so a resume has no state to restore."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from flowtrain.data.pipeline.mixture import Mixture
from flowtrain.data.randomness import Stream, random_at
from flowtrain.data.sample import FlowDataset


def sample_indices(pairs: FlowDataset, seed: int, number: int) -> Iterator[int]:
    """Yield the index of the run's `number`-th pair, and then substitutes in case that one is unreadable.

    The run goes through a data set again and again with no gap, and shuffles it anew each time.
    """
    # The pair comes from indices `start` to `start + count`, and `drawn` pairs have come from there before.
    start, count, drawn = 0, len(pairs), number
    member: tuple[int, ...] = ()
    if isinstance(pairs, Mixture):
        which, drawn = pairs.turn(number)
        start, count, member = pairs.starts[which], len(pairs.sets[which]), (which,)
    shuffles, turn = divmod(drawn, count)
    order = _shuffled(count, seed, shuffles, *member)
    yield start + int(order[turn])
    # Substitutes start at a random place, since the next pair in the order is probably in this batch too.
    offset = int(random_at(Stream.SUBSTITUTE, seed, number).integers(count))
    others = ((offset + n) % count for n in range(count))
    yield from (start + int(order[other]) for other in others if other != turn)


@lru_cache(maxsize=16)  # each data set of a mixture has an order of its own
def _shuffled(count: int, *position: int) -> NDArray[np.int64]:
    return random_at(Stream.ORDER, *position).permutation(count)
