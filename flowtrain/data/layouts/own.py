"""The user's own frames and flow."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from flowtrain.data.flow_files import FLOW_SUFFIXES
from flowtrain.data.folders import Folder, name_series, natural_order
from flowtrain.data.images import FRAME_SUFFIXES
from flowtrain.data.layouts.base import EVERYTHING, Layout, Selection, shifted
from flowtrain.data.pair_files import PairFiles

_FRAMES, _FLOWS = ("frames", "images"), ("flow", "flows")
_NOT_PICTURES = tuple(suffix for suffix in FLOW_SUFFIXES if suffix not in FRAME_SUFFIXES)
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)


class OwnFolder(Layout):
    """
    frames/0001.png
    frames/0002.png
    flow/0001.flo (from that frame to the next)
    or NAME_img1.png, NAME_img2.png and NAME_flow.flo
    """

    splits = ("train", "val", "all")
    top_folders = "|".join(_FRAMES + _FLOWS)

    def pairs(self, root: Path, selection: Selection = EVERYTHING) -> Iterator[PairFiles]:
        folder = _skip_wrappers(Folder(root))
        if selection.split != "all":
            folder /= selection.split
        return _walk(folder, folder, "", frozenset())

    def is_in_a_root(self, folder: Path) -> bool:
        """Or any folder named images would stand for all that is beside it."""
        return super().is_in_a_root(folder) and any((folder.parent / name).is_dir() for name in _FLOWS)

    @staticmethod
    def has_splits(root: Path) -> bool:
        return _is_split(_skip_wrappers(Folder(root)))


def _is_split(folder: Folder) -> bool:
    return all((folder.path / name).is_dir() for name in ("train", "val"))


def _skip_wrappers(folder: Folder) -> Folder:
    """So that a root one folder too high gives the pairs the same names and splits."""
    names = folder.folders()
    if folder.stems(FRAME_SUFFIXES) or _is_split(folder) or not set(names).isdisjoint(_FRAMES + _FLOWS):
        return folder
    below = [folder / name for name in names]
    if len(below) > 1 and any(map(_is_split, below)):
        below = [one for one in below if any(not p.missing() for p in _walk(one, one, "", frozenset()))]
    return below[0] if len(below) == 1 else folder


def _walk(frames: Folder, flows: Folder, prefix: str, above: frozenset[Path]) -> Iterator[PairFiles]:
    """Each folder is a sequence. Its flow is beside the frames, or at the same place under flow/."""
    if (place := frames.path.resolve()) in above:  # a link back up
        return
    above |= {place}
    if frames is flows and (frames.folders("|".join(_FLOWS)) or frames.folders("|".join(_FRAMES))):
        own_flows = flows.first_of(*_FLOWS)
        own_frames = frames.first_of(*_FRAMES) if frames.folders("|".join(_FRAMES)) else Folder(frames.path)
        if own_flows.path.is_dir():
            yield from _walk(own_frames, own_flows, prefix, above - {place})
            return
    yield from _pairs(frames, flows, prefix)
    for name in sorted({*frames.folders(), *flows.folders()}, key=natural_order):
        below = frames / name
        if below.path != flows.path:
            yield from _walk(below, below if frames is flows else flows / name, f"{prefix}{name}/", above)


def _pairs(frames: Folder, flows: Folder, prefix: str) -> Iterator[PairFiles]:
    frame_stems = {stem for stem in frames.stems(FRAME_SUFFIXES) if not stem.endswith(("_flow", "_colour"))}
    # Beside the frames, a .png is flow only if its name says so.
    suffixes = _NOT_PICTURES if frames is flows else FLOW_SUFFIXES
    flow_paths = {
        stem: flows.file(stem, suffixes) for stem in flows.stems(suffixes) if stem[-7:] != "_colour"
    }
    flow_paths |= {stem: flows.flow(stem) for stem in flows.stems(FLOW_SUFFIXES) if stem.endswith("_flow")}
    flow_paths = {stem.removesuffix("_flow"): path for stem, path in flow_paths.items()}

    def pair(name: str, first: str, second: str) -> PairFiles:
        flow = flow_paths.get(name) or flow_paths.get(first) or flows.path / f"{name}.flo"
        return PairFiles(prefix + name, frames.frame(first), frames.frame(second), flow)

    if names := {stem[:-5] for stem in frame_stems if stem.endswith(("_img1", "_img2"))}:
        names |= {stem.removesuffix("_img1") for stem in flow_paths}
        for name in sorted(names, key=natural_order):
            yield pair(name, f"{name}_img1", f"{name}_img2")
        return
    for stems in _sequences(frame_stems, set(flow_paths)):
        neighbours = list(itertools.pairwise(stems))
        # Where the numbers mostly rise by one, a jump is a missing frame and not a pair.
        counts_up = 2 * sum(_is_next(*both) for both in neighbours) >= len(neighbours)
        for first, second in neighbours:
            if not counts_up or _is_next(first, second):
                yield pair(first, first, second)
            elif first in flow_paths:
                yield pair(first, first, _next_name(first))
        if stems[-1] in flow_paths:
            yield pair(stems[-1], stems[-1], _next_name(stems[-1]))


def _sequences(frames: set[str], flows: set[str]) -> list[list[str]]:
    """Pictures beside the frames, such as 0001_mask.png, are a series of their own, which has no flow."""
    stems = sorted(frames | flows, key=natural_order)
    series = name_series(stems)
    if all(len(one) == 1 for one in series) and not any(map(_NUMBERED.fullmatch, flows)):
        return [stems] if stems else []  # such as before.png and later.png
    return [one for one in series if not flows or not flows.isdisjoint(one)]


def _next_name(stem: str) -> str:
    parts = _NUMBERED.fullmatch(stem)
    return parts[1] + shifted(parts[2], 1) + parts[3] if parts else f"the frame after {stem}"


def _is_next(first: str, second: str) -> bool:
    return natural_order(_next_name(first))[0] == natural_order(second)[0]
