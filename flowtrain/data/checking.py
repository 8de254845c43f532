"""Read every file of a data set once, and list what is wrong."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from flowtrain.data.config import Member
from flowtrain.data.datasets import Dataset, EmptySplitError, open_dataset
from flowtrain.data.io.flow_files import format_of, is_known
from flowtrain.data.io.images import read_mask, read_orientation, read_stored
from flowtrain.data.io.reading import check_same_size
from flowtrain.data.layouts import chairs_split
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.devices import usable_cores
from flowtrain.errors import ConventionError, FlowtrainError, UnsupportedError

KINDS = ("missing", "damaged", "non-finite", "mismatched", "unsupported")


@dataclass(frozen=True)
class Finding:
    kind: str
    path: str
    cause: str


@dataclass(frozen=True)
class _Reading:
    shape: tuple[int, ...] | None = None
    finding: Finding | None = None


def open_for_checking(member: Member) -> tuple[Dataset, list[Finding]]:
    """All of a data set unless a split is named, and what is wrong with FlyingChairs' split file."""
    config = member.config
    chosen = replace(config, split="all") if config.split == "auto" else config
    try:
        dataset = open_dataset(chosen, "train", member.root_key)
    except FlowtrainError:  # with no whole pair, there is the more to list
        if config.name == "folder":  # whose missing files have no fixed names
            raise
        return open_dataset(chosen, "train", member.root_key, lambda _: []), []
    try:
        if config.name == "chairs" and config.split == "auto":
            open_dataset(replace(config, root=str(dataset.root)), "train")
    except chairs_split.SplitFileError as error:
        return dataset, [_from_error("damaged" if error.path.exists() else "missing", error.path, error)]
    except EmptySplitError:
        pass
    return dataset, []


def files_to_check(pairs: StoredPairs) -> dict[Path, str]:
    """Each file with its role. Masks and KITTI's flow_noc count as missing only if another pair has them."""
    everything = pairs.files + pairs.incomplete
    files = {path: "frame" for pair in everything for path in (pair.first, pair.second)}
    files |= {pair.flow: "flow" for pair in everything}
    for role, paths in (("flow", [p.flow_noc for p in everything]), ("mask", [p.mask for p in everything])):
        if any(path and path.is_file() for path in paths):
            files |= {path: role for path in paths if path}
    return files


def check_pairs(pairs: StoredPairs, files: dict[Path, str], advance: Callable[[], object]) -> list[Finding]:
    """`advance` is called after each file."""
    readings: dict[Path, _Reading] = {}
    own = {pair.flow: pair for pair in pairs.files + pairs.incomplete if pair.convention}
    pool = ThreadPoolExecutor(min(8, usable_cores()))
    try:
        for path, reading in zip(
            files, pool.map(_read, files, files.values(), map(own.get, files)), strict=True
        ):
            readings[path] = reading
            advance()
    finally:
        pool.shutdown(cancel_futures=True)
    findings = [reading.finding for reading in readings.values() if reading.finding]
    mismatched = {one.path: one for pair in pairs.files + pairs.incomplete for one in _sizes(pair, readings)}
    return sorted([*findings, *mismatched.values()], key=lambda one: (KINDS.index(one.kind), one.path))


def _read(path: Path, role: str, own: PairFiles | None) -> _Reading:
    """`own` is the pair, if this is flow of the user's own."""
    if not path.is_file():
        cause = "a link to nothing" if path.is_symlink() else "no such file"
        return _Reading(finding=Finding("missing", str(path), cause))
    try:
        if role != "flow":
            return _Reading((read_stored(path) if role == "frame" else read_mask(path)).shape[:2])
        flow = own.convention.decode(path) if own and own.convention else format_of(path).read(path)
    except FlowtrainError as error:
        kind = "unsupported" if isinstance(error, UnsupportedError | ConventionError) else "damaged"
        return _Reading(finding=_from_error(kind, path, error))
    finding, shape = None, flow.shape[:2]
    with suppress(FlowtrainError):  # a frame's fault is its own finding
        if own and any(read_orientation(own.first)):
            shape = own.read_flow()[1].shape
    # The user's NaN is the format's own mark of unknown flow. An official set's is a flaw of its renderer.
    is_odd = np.isinf(flow) if own and format_of(path).marks_with_nan else ~np.isfinite(flow)
    if count := np.count_nonzero(is_odd[..., 0] | is_odd[..., 1]):
        cause = f"{count} of {flow.size // 2} vectors are NaN or infinite, and count as unknown"
        finding = Finding("non-finite", str(path), cause)
    elif not is_known(flow).any():
        finding = Finding("damaged", str(path), "no vector is valid")
    return _Reading(shape, finding)


def _sizes(pair: PairFiles, readings: dict[Path, _Reading]) -> Iterator[Finding]:
    """The files whose size differs from that of most of the pair's."""
    paths = pair.first, pair.second, pair.flow, pair.flow_noc, pair.mask
    shapes = {path: shape for path in paths if path in readings and (shape := readings[path].shape)}
    if pair.flow in shapes and any(pair.is_doubled(shapes[pair.flow], other) for other in shapes.values()):
        shapes[pair.flow] = tuple(side // 2 for side in shapes[pair.flow])
    if not shapes:
        return
    usual = max(shapes, key=lambda path: list(shapes.values()).count(shapes[path]))
    for path, shape in shapes.items():
        try:
            check_same_size(path, shape, usual, shapes[usual])
        except FlowtrainError as error:
            yield _from_error("mismatched", path, error)


def _from_error(kind: str, path: Path, error: FlowtrainError) -> Finding:
    return Finding(kind, str(path), str(error).removeprefix(f"{path}: "))
