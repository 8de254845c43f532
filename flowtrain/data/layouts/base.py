"""The base class of the layouts, and helpers for frames that are numbered in sequence."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from flowtrain.data.io.flow_files import FLOW_SUFFIXES
from flowtrain.data.io.folders import Folder
from flowtrain.data.io.images import FRAME_SUFFIXES
from flowtrain.data.io.series import FrameChoice
from flowtrain.data.layouts.convention import Convention
from flowtrain.data.layouts.pair_files import PairFiles


@dataclass(frozen=True)
class Selection:
    """Which part of a data set to list. A layout ignores the choices that it does not offer."""

    split: str = "all"
    render_pass: str = "clean"
    views: str = "auto"
    frames: FrameChoice = field(default_factory=FrameChoice)
    convention: Convention = field(default_factory=Convention)

    def cameras_and_steps(self, by_default: str) -> list[tuple[str, int]]:
        """A step is 1 for forward flow and -1 for backward."""
        if (by_default if self.views == "auto" else self.views) == "left_forward":
            return [("left", 1)]
        return [(camera, step) for camera in ("left", "right") for step in (1, -1)]


class Layout(ABC):
    """A subclass's docstring draws its folder tree, which errors show to the user."""

    official_pairs: int | None = None  # with ground truth
    official_test_pairs: int | None = None  # None if there is no server to submit to
    splits: tuple[str, ...] = ("all",)
    top_folders: str  # a pattern for the folders in a root
    test_tree = ""  # the folder tree of the test set
    holds_nan = False  # The official flow files contain NaN, so it is no fault.

    @abstractmethod
    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        """List every pair that should exist, judging by the files that do."""

    def test_pairs(self, root: Path) -> Iterator[PairFiles]:
        """List the pairs whose ground truth is withheld. `flow` is a path within a submission."""
        return iter(())

    def whole_count(self, root: Path, selection: Selection) -> int | None:
        """Return how many pairs of this selection a whole download has."""
        return self.official_pairs

    def flow_name(self, pair: PairFiles) -> str:
        """Return the path of a pair's flow within the ground truth's folder, without its suffix."""
        return pair.name

    def is_in_a_root(self, folder: Path) -> bool:
        """Say whether this folder's parent might be the data set's root."""
        return bool(re.fullmatch(self.top_folders, folder.name))

    def why_no_pair(self, root: Path) -> str | None:
        """A layout with no fixed names describes the files that it found, since it can name no others."""
        return None


def inside(root: Path, name: str, *marks: str) -> Folder:
    """Return root/name, or the root itself if that folder's contents, the `marks`, lie directly in it."""
    is_unwrapped = not (root / name).is_dir() and all((root / mark).is_dir() for mark in marks)
    return Folder(root if is_unwrapped else root / name)


def first_numbers(
    frames: Folder, frame_pattern: str, flows: Folder, flow_pattern: str, step: int
) -> list[str]:
    """Return the digits of each frame that has flow, or should have it because the next frame is there."""
    stored = frames.numbers(frame_pattern, FRAME_SUFFIXES)
    followed = {digits for digits in stored if shifted(digits, step) in stored}
    return sorted(followed | flows.numbers(flow_pattern, FLOW_SUFFIXES))


def shifted(digits: str, step: int) -> str:
    return str(int(digits) + step).zfill(len(digits))
