"""The work of `check-data`: read every file of a data set once, and list what is wrong."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from flowtrain.data.config import Member
from flowtrain.data.datasets import Dataset, EmptySplitError, open_dataset
from flowtrain.data.io.flow_files import format_of, is_known
from flowtrain.data.io.images import read_mask, read_orientation, read_stored
from flowtrain.data.io.reading import check_same_size
from flowtrain.data.layouts.chairs_split import SplitFileError
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.devices import usable_cores
from flowtrain.errors import ConventionError, FlowtrainError, PartError, UnsupportedError

KINDS = ("missing", "damaged", "non-finite", "mismatched", "unsupported")
_Shape = tuple[int, ...]  # height, width


@dataclass(frozen=True)
class Finding:
    kind: str
    path: str
    cause: str


def open_for_checking(member: Member) -> tuple[Dataset, list[Finding]]:
    """Open all splits, unless one is named. Also return what is wrong with FlyingChairs' split file."""
    config = member.config
    chosen = replace(config, split="all") if config.split == "auto" else config
    try:
        dataset = open_dataset(chosen, "train", member.root_key)
    except FlowtrainError:
        if config.name == "folder":  # Its missing files have no fixed names that could be listed.
            raise
        # No pair may be whole. Then count them all in, so that their missing files are listed.
        return open_dataset(chosen, "train", member.root_key, missing=lambda _: []), []
    if config.name == "chairs" and config.split == "auto":
        try:
            with suppress(EmptySplitError):
                open_dataset(replace(config, root=str(dataset.root)), "train")
        except SplitFileError as error:
            return dataset, [_finding("damaged" if error.path.exists() else "missing", error.path, error)]
    return dataset, []


def check_files(stored: StoredPairs) -> tuple[int, list[Finding]]:
    """Return how many files were checked, and what is wrong with them. It shows a progress bar."""
    pairs = stored.files + stored.incomplete
    files = {path: ("frame", pair) for pair in pairs for path in (pair.first, pair.second)}
    files |= {pair.flow: ("flow", pair) for pair in pairs}
    # Masks and KITTI's flow_noc are optional, so one counts as missing only if another pair has its own.
    for role, paths in (("flow", {p.flow_noc: p for p in pairs}), ("mask", {p.mask: p for p in pairs})):
        if any(path and path.is_file() for path in paths):
            files |= {path: (role, pair) for path, pair in paths.items() if path}
    pool = ThreadPoolExecutor(min(8, usable_cores()))
    try:
        checks = pool.map(lambda path: _check_file(path, *files[path]), files)
        results = list(tqdm(checks, total=len(files), unit="file", leave=False, disable=None))
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the remaining files.
    shapes = {path: shape for path, (shape, _) in zip(files, results, strict=True) if shape}
    mismatched = {finding.path: finding for pair in pairs for finding in _mismatched(pair, shapes)}
    findings = [*(finding for _, finding in results if finding), *mismatched.values()]
    return len(files), sorted(findings, key=lambda finding: (KINDS.index(finding.kind), finding.path))


def check_items(pairs: OwnPairs) -> list[Finding]:
    """Read each item of the user's own data set, in turn, since its code may not be safe in threads."""
    findings = []
    for index in tqdm(range(len(pairs)), unit="item", leave=False, disable=None):
        try:
            if not pairs[index].valid.any():
                findings.append(Finding("damaged", pairs.name(index), "no vector is valid"))
        except PartError as error:
            findings.append(
                Finding("damaged", pairs.name(index), str(error).removeprefix(f"{pairs.name(index)}: "))
            )
    return findings


def _check_file(path: Path, role: str, pair: PairFiles) -> tuple[_Shape | None, Finding | None]:
    if not path.is_file():
        cause = "a link to nothing" if path.is_symlink() else "no such file"
        return None, Finding("missing", str(path), cause)
    try:
        if role != "flow":
            return (read_stored(path) if role == "frame" else read_mask(path)).shape[:2], None
        flow = pair.convention.decode(path) if pair.convention else format_of(path).read(path)
    except FlowtrainError as error:
        kind = "unsupported" if isinstance(error, UnsupportedError | ConventionError) else "damaged"
        return None, _finding(kind, path, error)
    shape = flow.shape[:2]
    with suppress(FlowtrainError):  # A damaged frame gets a finding of its own.
        if pair.convention and any(read_orientation(pair.first)):
            shape = pair.read_flow()[1].shape
    # In the user's files, NaN may be the format's mark of unknown flow. In an official set it is a flaw.
    is_odd = np.isinf(flow) if pair.convention and format_of(path).marks_with_nan else ~np.isfinite(flow)
    if count := np.count_nonzero(is_odd[..., 0] | is_odd[..., 1]):
        cause = f"{count} of {flow.size // 2} vectors are NaN or infinite, and count as unknown"
        return shape, Finding("non-finite", str(path), cause)
    return shape, None if is_known(flow).any() else Finding("damaged", str(path), "no vector is valid")


def _mismatched(pair: PairFiles, all_shapes: dict[Path, _Shape]) -> Iterator[Finding]:
    """Find the files whose size differs from that of most of the pair's files."""
    paths = pair.first, pair.second, pair.flow, pair.flow_noc, pair.mask
    shapes = {path: all_shapes[path] for path in paths if path in all_shapes}
    if pair.flow in shapes and any(pair.is_doubled(shapes[pair.flow], other) for other in shapes.values()):
        shapes[pair.flow] = tuple(side // 2 for side in shapes[pair.flow])
    counts = Counter(shapes.values())
    for path, shape in shapes.items():
        usual = max(shapes, key=lambda other: counts[shapes[other]])
        try:
            check_same_size(path, shape, usual, shapes[usual])
        except FlowtrainError as error:
            yield _finding("mismatched", path, error)


def _finding(kind: str, path: Path, error: FlowtrainError) -> Finding:
    return Finding(kind, str(path), str(error).removeprefix(f"{path}: "))
