"""flowtrain's own readers, behind the contract of a user's data set."""

from typing import Any

from numpy.typing import NDArray
from torch.utils.data import Dataset

from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset


class FlowPairs(Dataset[tuple[NDArray[Any], ...]]):
    """One of flowtrain's data sets, to wrap, subclass or join to your own.

    The arguments mean what `data.name`, `data.root` and `data.split` do. An item is two (H, W, 3) uint8 RGB
    frames, the (2, H, W) flow, and the (H, W) mask of where it is valid.
    """

    def __init__(self, name: str, root: str | None = None, split: str = "auto") -> None:
        self._pairs = open_dataset(
            DataConfig(name, None if root is None else str(root), split), "train"
        ).pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> tuple[NDArray[Any], ...]:
        sample = self._pairs[index]
        return sample.first, sample.second, sample.flow.transpose(2, 0, 1), sample.valid
