"""The layout of `data=folder`. It finds the folders of frames and flow, and user_names.py pairs them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from flowtrain.data.io.flow_files import FLOW_SUFFIXES, UNREAD_FLOW_SUFFIXES
from flowtrain.data.io.folders import Folder, natural_order
from flowtrain.data.io.images import FRAME_SUFFIXES
from flowtrain.data.io.series import without_results
from flowtrain.data.layouts.base import Layout, Selection
from flowtrain.data.layouts.pair_files import PairFiles
from flowtrain.data.layouts.user_names import (
    BACKWARD_WORDS,
    FLOW_WORDS,
    FRAME_WORDS,
    ROLES,
    NamedPair,
    key_of,
    match_flows,
    refuse_two_cameras,
    words,
)
from flowtrain.data.layouts.user_splits import split_named

_NOT_PICTURES = tuple(suffix for suffix in FLOW_SUFFIXES if suffix not in FRAME_SUFFIXES)


class UserFolder(Layout):
    """
    frames/0001.png
    frames/0002.png
    flow/0001.flo (from that frame to the next)
    or NAME_img1.png, NAME_img2.png and NAME_flow.flo
    """

    splits = ("train", "val", "test", "all")

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        """List the pairs of all splits. user_splits.py tells them apart by their names."""
        folder = _skip_wrappers(Folder(root), selection)
        return _FrameFolder(folder, folder, selection).walk()

    def is_in_a_root(self, folder: Path) -> bool:
        """A folder such as images/ leads up to its parent only if a folder of flow is beside it."""
        is_a_part = _is_flow_folder(folder.name) or set(words(folder.name)) <= FRAME_WORDS
        return is_a_part and bool(folder.name) and _flow_folder(Folder(folder.parent)) is not None

    def why_no_pair(self, root: Path) -> str:
        frames, flows = list[str](), list[str]()
        for folder, below, names in os.walk(root):
            below[:] = sorted(name for name in below if not name.startswith("."))
            is_apart = any(map(_is_flow_folder, Path(folder).relative_to(root).parts))
            for path in (Path(folder, name) for name in sorted(names, key=natural_order) if name[0] != "."):
                suffix = path.suffix.lower()
                if suffix in FRAME_SUFFIXES + FLOW_SUFFIXES + UNREAD_FLOW_SUFFIXES:
                    is_flow = is_apart or suffix not in FRAME_SUFFIXES
                    (flows if is_flow else frames).append(str(path.relative_to(root)))
            if frames and flows:
                return (
                    f"no flow file is named after a frame that has a next one. It has frames such as "
                    f"{' and '.join(frames[:2])}, and flow such as {' and '.join(flows[:2])}. "
                    "data.frames=PATTERN chooses among the frames"
                )
        if frames:
            return f"it has frames such as {frames[0]}, but no flow"
        return f"it has flow such as {flows[0]}, but no frames" if flows else "no folder pairs here"


@dataclass(frozen=True)
class _FrameFolder:
    """A folder of frames. Its flow is beside them, or at the same place under a folder such as flow/."""

    frames: Folder
    flows: Folder
    selection: Selection
    seconds: Folder | None = None  # if the pairs' second frames have a folder of their own
    prefix: str = ""  # of the pairs' names
    above: frozenset[Path] = frozenset()  # the folders that the walk came through

    def walk(self) -> Iterator[PairFiles]:
        """List the pairs here and in all subfolders."""
        if (place := self.frames.path.resolve()) in self.above:  # A link has led back to a folder above.
            return
        if self.frames is self.flows and (flows := _flow_folder(self.frames)):
            frames, seconds = _frame_folders(self.frames, flows)
            if "#" in (self.selection.frames.pattern or ""):
                seconds = None  # The user says that the names count time, so t0/ and t1/ are no pair.
            yield from replace(self, frames=frames, flows=_forward(flows, frames), seconds=seconds).walk()
            if frames.path != self.frames.path:  # A val/ beside frames/ has pairs of its own.
                splits = self._below(list(filter(split_named, self.frames.folders())), place)
                yield from (pair for pair in splits if pair.flow.is_file())
            return
        for pair in self._across_two_folders(self.seconds) if self.seconds else self._within_one_folder():
            first, second = self.frames.frame(pair.first), (self.seconds or self.frames).frame(pair.second)
            flow = pair.flow or self.flows.path / f"{pair.name}.flo"
            name = self.prefix + pair.name
            yield PairFiles(name, first, second, flow, convention=self.selection.convention)
        # flow/backward holds the other direction. It counts as a scene only if frames/backward exists.
        below = [name for name in self.flows.folders() if BACKWARD_WORDS.isdisjoint(words(name))]
        yield from self._below([*self.frames.folders(), *below], place)

    def _below(self, names: list[str], place: Path) -> Iterator[PairFiles]:
        for name in sorted(set(names), key=natural_order):
            frames, seconds = self.frames / name, self.seconds and self.seconds / name
            if frames.path != self.flows.path:
                flows = frames if self.frames is self.flows or _flow_folder(frames) else self.flows / name
                prefix, above = f"{self.prefix}{name}/", self.above | {place}
                yield from _FrameFolder(frames, flows, self.selection, seconds, prefix, above).walk()

    def _within_one_folder(self) -> list[NamedPair]:
        flows, choice = self._flow_files(), self.selection.frames
        # A PNG that was taken for flow is not a frame.
        pngs = [path for path in flows.values() if path.suffix.lower() == ".png"]
        taken = {path.stem for path in pngs if path.parent == self.frames.path}
        stems = without_results(self.frames.stems(FRAME_SUFFIXES), self.frames.stems(FLOW_SUFFIXES))
        chosen = [stem for stem in stems if stem not in taken and (not choice.pattern or choice.match(stem))]
        return match_flows(self.frames.path, chosen, flows, choice, self.frames is not self.flows)

    def _across_two_folders(self, second_folder: Folder) -> list[NamedPair]:
        firsts = {key_of(stem): stem for stem in self.frames.stems(FRAME_SUFFIXES)}
        seconds = {key_of(stem): stem for stem in second_folder.stems(FRAME_SUFFIXES)}
        flows = {key_of(stem): path for stem, path in self._flow_files().items()}
        ordered = sorted(firsts.items(), key=lambda item: natural_order(item[1]))
        pairs = [NamedPair(name, name, seconds.get(key, name), flows.get(key)) for key, name in ordered]
        if not self.selection.frames.pattern and re.fullmatch(r"(im\D*)?\d", self.frames.name, re.I):
            refuse_two_cameras(pairs, "data.frames='*#'", "data.frames='*'")
        return pairs

    def _flow_files(self) -> dict[str, Path]:
        """Beside the frames, a PNG is flow only if its name says so and theirs do not."""
        folder, is_apart = self.flows, self.frames is not self.flows
        found = {stem: folder.file(stem, _NOT_PICTURES) for stem in folder.stems(_NOT_PICTURES)}
        pngs = [stem for stem in folder.stems([".png"]) if not stem.endswith("_colour")]
        if not is_apart:
            named = [stem for stem in pngs if "flow" in words(stem)]
            pngs = named if len(named) < len(without_results(folder.stems(FRAME_SUFFIXES), ())) else []
            pngs += [stem for stem in named if stem.endswith("_flow")]
        found = {stem: folder.file(stem, [".png"]) for stem in pngs} | found
        # Files in a format that is not read are listed too, so that the error names their format.
        unread = [suffix for suffix in UNREAD_FLOW_SUFFIXES if is_apart or suffix not in FRAME_SUFFIXES]
        return found or {stem: folder.file(stem, unread) for stem in folder.stems(unread)}


def _is_flow_folder(name: str) -> bool:
    return set(words(name)) <= FLOW_WORDS and "flow" in name.casefold()


def _flow_folder(folder: Folder) -> Folder | None:
    found = (folder / name for name in sorted(filter(_is_flow_folder, folder.folders()), key=len))
    # A candidate that holds a flow/ of its own is a scene or a wrapper that merely has such a name.
    return next((one for one in found if not one.folders("(?i)flows?")), None)


def _forward(flows: Folder, frames: Folder) -> Folder:
    """Step into flow/forward, unless a scene has that name."""
    names = [name for name in flows.folders("(?i)forward|fwd|fw") if name not in frames.folders()]
    return flows / names[0] if names and not flows.stems(FLOW_SUFFIXES) else flows


def _frame_folders(folder: Folder, flows: Folder) -> tuple[Folder, Folder | None]:
    """Return the folder of the frames and None, or the folders of the first and of the second frames."""
    # A camera or a scene may have such a name too, but then it has its own folder of flow.
    names = {words(name): name for name in folder.folders() if name not in flows.folders()}
    if plain := [name for parts, name in names.items() if parts and set(parts) <= FRAME_WORDS]:
        return folder / min(plain, key=lambda name: (name.casefold() not in ("frames", "images"), name)), None
    filler = {*FRAME_WORDS, "t"}
    roles = {"".join(str(word) for word in parts if word not in filler): names[parts] for parts in names}
    for first, second in ROLES:
        if {first, second} <= roles.keys():
            if first.isdecimal() and sum(map(str.isdecimal, roles)) > 2:
                break
            return folder / roles[first], folder / roles[second]
    return Folder(folder.path), None


def _skip_wrappers(folder: Folder, selection: Selection) -> Folder:
    """Step into the only subfolder with pairs, so that a root one level too high gives the same names."""
    names = folder.folders()
    if folder.stems(FRAME_SUFFIXES) or any(map(split_named, names)) or _flow_folder(folder):
        return folder
    below = [folder / name for name in names]
    if len(below) > 1 and any(split_named(name) for one in below for name in one.folders()):
        below = [
            one for one in below if any(not p.missing() for p in _FrameFolder(one, one, selection).walk())
        ]
    return below[0] if len(below) == 1 else folder
