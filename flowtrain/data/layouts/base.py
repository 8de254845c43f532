"""What a layout must tell, and how the frames of a numbered sequence pair up."""

import inspect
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
    """A part of a data set. A layout ignores the choices that it does not offer."""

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
    official_test_pairs: int | None = None  # None: there is no server to submit to
    splits: tuple[str, ...] = ("all",)
    top_folders: str  # a pattern for the folders in a root
    test_tree = ""
    holds_nan = False  # the official files mark unknown flow so

    @abstractmethod
    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        """Every pair that should exist, given the files that do."""

    def test_pairs(self, root: Path) -> Iterator[PairFiles]:
        """Those whose ground truth is withheld. `flow` is the estimate's path within a submission."""
        return iter(())

    def whole_count(self, root: Path, selection: Selection) -> int | None:
        """The pairs of this selection in a whole download."""
        return self.official_pairs

    def flow_name(self, pair: PairFiles) -> str:
        """The path of a pair's flow within the ground truth's folder, less its ending."""
        return pair.name

    def is_in_a_root(self, folder: Path) -> bool:
        """Might this folder's parent be the root?"""
        return bool(re.fullmatch(self.top_folders, folder.name))

    def why_no_pair(self, root: Path) -> str | None:
        """For a layout with no fixed names, which would have to make up those of missing files."""
        return None

    def tree(self) -> str:
        return inspect.getdoc(self) or ""


def inside(root: Path, name: str, *marks: str) -> Folder:
    """root/name, or the root itself if people kept only that folder's contents, which are the `marks`."""
    is_unwrapped = not (root / name).is_dir() and all((root / mark).is_dir() for mark in marks)
    return Folder(root if is_unwrapped else root / name)


def first_numbers(
    frames: Folder, frame_pattern: str, flows: Folder, flow_pattern: str, step: int
) -> list[str]:
    """The digits of each frame that has flow, or that should have because the next frame is there."""
    stored = frames.numbers(frame_pattern, FRAME_SUFFIXES)
    followed = {digits for digits in stored if shifted(digits, step) in stored}
    return sorted(followed | flows.numbers(flow_pattern, FLOW_SUFFIXES))


def shifted(digits: str, step: int) -> str:
    return str(int(digits) + step).zfill(len(digits))
