"""FlyingChairs' split file: line N is 1 if pair N is for training, and 2 if for validation."""

from pathlib import Path

from flowtrain.data.pair_files import PairFiles, StoredPairs
from flowtrain.errors import FlowtrainError

FILE_NAME = "FlyingChairs_train_val.txt"
OFFICIAL_PAIRS = {"train": 22232, "val": 640}
_SPLITS = {"1": "train", "2": "val"}


def in_split(pairs: StoredPairs, split: str, root: Path, path: Path | None) -> StoredPairs:
    """The pairs that belong to `split`. With no `path`, the file is looked for by `root`."""
    path = path or _find(root)
    splits = _read(path)

    def belongs(pair: PairFiles) -> bool:
        if not 1 <= int(pair.name) <= len(splits):
            raise FlowtrainError(f"{path}: has {len(splits)} entries; expected one for pair {pair.name}")
        return splits[int(pair.name) - 1] == split

    return StoredPairs(list(filter(belongs, pairs.files)), list(filter(belongs, pairs.incomplete)))


def _find(root: Path) -> Path:
    for folder in (root, root / "data", root.resolve().parent):
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
    raise FlowtrainError(
        f"{root / FILE_NAME} is missing. It says which pairs are for validation, and is a separate "
        "download on the FlyingChairs page. Put it there, or set data.split_file=FILE, or data.split=all"
    )


def _read(path: Path) -> list[str]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be read: {error.strerror}") from error
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    splits = []
    for number, line in enumerate(content.decode(encoding, errors="replace").splitlines(), 1):
        if mark := line.strip():
            if mark not in _SPLITS:
                raise FlowtrainError(f"{path}: line {number} is {mark[:20]!r}; expected 1 or 2")
            splits.append(_SPLITS[mark])
    return splits
