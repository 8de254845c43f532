"""The official folder layouts. Each lists its pairs by name, so a gap cannot shift the pairing."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from flowtrain.data.pair_files import PairFiles


class Layout(ABC):
    """A subclass's docstring draws its folder tree, which errors show to the user."""

    official_pairs: int  # with ground truth

    @abstractmethod
    def pairs(self, root: Path) -> Iterator[PairFiles]:
        """Every pair that should exist, given the files that do."""


class Chairs(Layout):
    """
    data/00001_img1.ppm
    data/00001_img2.ppm
    data/00001_flow.flo
    """

    official_pairs = 22872

    def pairs(self, root: Path) -> Iterator[PairFiles]:
        folder = root / "data"
        for name in _matches(folder, r"(\d+)_(?:img[12]\.ppm|flow\.flo)"):
            yield PairFiles(name, *(folder / f"{name}_{end}" for end in ("img1.ppm", "img2.ppm", "flow.flo")))


class Sintel(Layout):
    """
    training/{clean,final}/alley_1/frame_0001.png
    training/{clean,final}/alley_1/frame_0002.png
    training/flow/alley_1/frame_0001.flo
    """

    official_pairs = 1041

    def __init__(self, render_pass: str) -> None:
        self._render_pass = render_pass

    def pairs(self, root: Path) -> Iterator[PairFiles]:
        flows, frames = root / "training" / "flow", root / "training" / self._render_pass
        for scene in _matches(flows, r"([^.].*)"):
            for number in _matches(flows / scene, r"frame_(\d+)\.flo"):
                yield PairFiles(
                    f"{scene}/frame_{number}",
                    frames / scene / f"frame_{number}.png",
                    frames / scene / f"frame_{int(number) + 1:04d}.png",
                    flows / scene / f"frame_{number}.flo",
                )


class _Kitti(Layout):
    frame_folders: tuple[str, ...]  # the first that holds a pair serves it

    def pairs(self, root: Path) -> Iterator[PairFiles]:
        training = root / "training"
        for number in _matches(training / "flow_occ", r"(\d+)_10\.png"):
            first, second = f"{number}_10.png", f"{number}_11.png"
            flows = training / "flow_occ" / first, training / "flow_noc" / first
            choices = [
                PairFiles(f"{number}_10", training / folder / first, training / folder / second, *flows)
                for folder in self.frame_folders
            ]
            yield next((pair for pair in choices if not pair.missing()), choices[0])


class Kitti2012(_Kitti):
    """
    training/{colored_0,image_0}/000000_10.png
    training/{colored_0,image_0}/000000_11.png
    training/flow_occ/000000_10.png
    """

    official_pairs = 194
    frame_folders = ("colored_0", "image_0")


class Kitti2015(_Kitti):
    """
    training/image_2/000000_10.png
    training/image_2/000000_11.png
    training/flow_occ/000000_10.png
    """

    official_pairs = 200
    frame_folders = ("image_2",)


class Middlebury(Layout):
    """
    other-data/Venus/frame10.png
    other-data/Venus/frame11.png
    other-gt-flow/Venus/flow10.flo
    """

    official_pairs = 8

    def pairs(self, root: Path) -> Iterator[PairFiles]:
        flows, frames = root / "other-gt-flow", root / "other-data"
        for name in _matches(flows, r"([^.].*)"):
            if (flows / name).is_dir():
                pair = frames / name / "frame10.png", frames / name / "frame11.png"
                yield PairFiles(name, *pair, flows / name / "flow10.flo")


def _matches(folder: Path, pattern: str) -> list[str]:
    """The distinct first groups of the names in `folder` that fit `pattern`, sorted."""
    if not folder.is_dir():
        return []
    return sorted({match[1] for path in folder.iterdir() if (match := re.fullmatch(pattern, path.name))})
