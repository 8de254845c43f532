"""Read the tensors that the watcher recorded of a side."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np


class Tensors(Mapping[str, Any]):
    """By "STEP/KIND/NAME", in the order of computing. Each is read from disk when it is needed."""

    def __init__(self, records: Path, store: Path) -> None:
        self._store = store
        self._entries: dict[str, dict[str, Any]] = {}
        for rank in range(len(list(records.glob("rank-*.json")))):
            if (path := records / f"rank-{rank}.json").exists():
                entries = json.loads(path.read_text(encoding="utf-8"))["entries"]
                self._entries |= {key + f" on rank {rank}" * bool(rank): one for key, one in entries.items()}

    def __getitem__(self, key: str) -> Any:
        entry = self._entries[key]
        return np.fromfile(self._store / entry["digest"], entry["dtype"]).reshape(entry["shape"])

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
