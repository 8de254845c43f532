"""FlyingChairs' split file: line N is 1 if pair N is for training, and 2 if for validation."""

import json
from pathlib import Path

from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.errors import FlowtrainError

FILE_NAME = "FlyingChairs_train_val.txt"
OFFICIAL_PAIRS = {"train": 22232, "val": 640}
_SPLITS = {"1": "train", "2": "val"}


class SplitFileError(FlowtrainError):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path}: {fault}")
        self.path = path


def in_split(pairs: StoredPairs, split: str, root: Path, path: Path | None) -> StoredPairs:
    """Keep the pairs that belong to `split`. With no `path`, the file is looked for in and around `root`."""
    path = path or _find(root)
    splits = _read(path)

    def belongs(pair: PairFiles) -> bool:
        if not 1 <= int(pair.name) <= len(splits):
            raise SplitFileError(path, f"has {len(splits)} entries; expected one for pair {pair.name}")
        return splits[int(pair.name) - 1] == split

    return pairs.where(belongs)


def _find(root: Path) -> Path:
    above = root.resolve().parent
    for folder in (root, root / "data", above, *([above.parent] if root.resolve().name == "data" else [])):
        for path in (folder / FILE_NAME, (folder / FILE_NAME).with_suffix(".TXT")):
            if path.is_file():
                return path
    raise SplitFileError(
        root / FILE_NAME,
        "is missing. It says which pairs are for validation, and is a separate download on the "
        "FlyingChairs page. Put it there, or set data.split_file=FILE, or data.split=all",
    )


def _read(path: Path) -> list[str]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SplitFileError(path, f"cannot be read: {error.strerror}") from error
    text = content.decode(json.detect_encoding(content), errors="replace")  # PowerShell writes UTF-16
    splits = []
    for number, line in enumerate(text.splitlines(), 1):
        if mark := line.strip():
            if mark not in _SPLITS:
                raise SplitFileError(path, f"line {number} is {mark[:20]!r}; expected 1 or 2")
            splits.append(_SPLITS[mark])
    return splits
