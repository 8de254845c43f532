"""Build the user's data set and read its items, with the same random numbers in any process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from flowtrain import targets
from flowtrain.data.own.items import Item
from flowtrain.data.randomness import Stream, seeding_global_generators
from flowtrain.data.sample import Sample, spread_over
from flowtrain.errors import FlowtrainError, PartError
from flowtrain.targets import TARGET, Part

_PROBES = 4


@dataclass
class _Instance:
    """The user's object. A loader worker starts from its attributes as the constructor left them.

    Many data sets open a file at their first item, so that each worker has a handle of its own. flowtrain
    reads a few items before it forks, and the workers would otherwise share that handle's position.
    """

    items: Any
    process: int = field(default_factory=os.getpid)

    def __post_init__(self) -> None:
        self._at_first = dict(getattr(self.items, "__dict__", {}))

    def __getitem__(self, index: int) -> object:
        if self.process != os.getpid() and hasattr(self.items, "__dict__"):
            self.process, attributes = os.getpid(), vars(self.items)
            self._inherited = dict(attributes)  # Freeing a handle would close it, perhaps for the parent too.
            attributes.clear()
            attributes.update(self._at_first)
        return self.items[index]


@dataclass(frozen=True)
class OwnPairs:
    key: str  # the config's section, for errors
    part: Part
    instance: _Instance
    count: int
    needs_flow: bool = True  # or an item may have no labels, and is then valid nowhere
    float_white: int = 1  # It is chosen once, since a dark frame of 0 to 255 looks like one of 0 to 1.
    seeds_by_index: bool = True  # so that a score repeats. Training seeds by the step instead.

    @classmethod
    def open(cls, key: str, part: Part, needs_flow: bool = True) -> "OwnPairs":
        # A random split must be the same on each rank, after a resume, and in `evaluate`.
        with seeding_global_generators(Stream.OWN_SET):
            items = targets.build(key, part)
        is_map_style = hasattr(items, "__len__") and hasattr(items, "__getitem__")
        if not is_map_style or isinstance(items, IterableDataset):
            raise PartError(
                f"{key}: {part[TARGET]}: expected a map-style data set, with __len__ and __getitem__, "
                f"not {'an IterableDataset' if isinstance(items, IterableDataset) else type(items).__name__}"
            )
        with targets.blaming(key, part):
            pairs = cls(key, part, _Instance(items), len(items), needs_flow)
        if not pairs.count:
            raise PartError(f"{key}: {part[TARGET]}: holds no items; check its arguments")
        return replace(pairs, float_white=255 if any(item.exceeds_one for item in pairs._probes()) else 1)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Sample:
        item = self._item(index)
        with self._naming(index):
            return item.sample(f"item {index}", self.float_white)

    def has_labels(self) -> bool:
        return self.needs_flow or any(self[index].valid.any() for index in spread_over(self.count, _PROBES))

    def is_repeatable(self) -> bool:
        """It is not if the data set draws from a generator of its own, which flowtrain cannot seed."""
        once, again = self[0], self[0]
        return np.array_equal(once.first, again.first) and np.array_equal(once.flow, again.flow)

    def is_random(self) -> bool:
        with seeding_global_generators(Stream.OWN_ITEM):
            return not np.array_equal(replace(self, seeds_by_index=False)[0].first, self[0].first)

    def fingerprints(self) -> dict[str, str]:
        """Describe a few items, so coarsely that another machine's rounding does not show."""
        samples = (self[index] for index in spread_over(self.count, _PROBES))
        return {
            one.name: f"{one.first.shape} {one.first.mean():.1f} {np.abs(one.flow).mean(dtype=float):.3g}"
            for one in samples
        }

    def _probes(self) -> Iterator[Item]:
        for index in spread_over(self.count, _PROBES):
            try:
                yield self._item(index)
            except PartError:
                continue  # It is reported when it is read, which lets `check-data` list them all.

    def _item(self, index: int) -> Item:
        seeding = (
            seeding_global_generators(Stream.OWN_SET, 1, index) if self.seeds_by_index else nullcontext()
        )
        with self._naming(index):
            with seeding, targets.blaming(self.name(index), self.part):
                item = self.instance[index]
            return Item.of(item, self.needs_flow)

    def name(self, index: int) -> str:
        return f"{self.key}, item {index}"

    @contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        try:
            yield
        except FlowtrainError as error:
            start = f"{self.name(index)}: {self.part[TARGET]}: "
            raise PartError(start + str(error).removeprefix(start)) from error
