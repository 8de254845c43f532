"""The data sets that are meant for training, and have no server to submit to."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from flowtrain.data.io.flow_files import FLOW_SUFFIXES
from flowtrain.data.io.folders import Folder
from flowtrain.data.io.images import FRAME_SUFFIXES
from flowtrain.data.layouts.base import Layout, Selection, first_numbers, inside, shifted
from flowtrain.data.layouts.chairs_split import OFFICIAL_PAIRS
from flowtrain.data.layouts.pair_files import PairFiles


class Chairs(Layout):
    """
    data/00001_img1.ppm
    data/00001_img2.ppm
    data/00001_flow.flo
    """

    official_pairs = 22872
    splits = ("train", "val", "all")  # told apart by a file, not by folders
    top_folders = "data"

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        folder = inside(root, "data")
        for name in sorted(folder.numbers(r"(\d+)_(?:img[12]|flow)", FRAME_SUFFIXES + FLOW_SUFFIXES)):
            frames = folder.frame(f"{name}_img1", ".ppm"), folder.frame(f"{name}_img2", ".ppm")
            yield PairFiles(name, *frames, folder.flow(f"{name}_flow"))

    def whole_count(self, root: Path, selection: Selection) -> int | None:
        return OFFICIAL_PAIRS.get(selection.split, self.official_pairs)

    def flow_name(self, pair: PairFiles) -> str:
        return f"{pair.name}_flow"


class Things(Layout):
    """
    frames_cleanpass/TRAIN/A/0000/left/0006.png
    optical_flow/TRAIN/A/0000/into_future/left/OpticalFlowIntoFuture_0006_L.pfm
    or, in the subset release:
    train/image_clean/left/0000000.png
    train/flow/left/into_future/0000000.flo
    """

    official_pairs = 20151 + 3933
    splits = ("train", "val", "all")
    top_folders = "frames_(clean|final)pass(_webp)?|optical_flow|train|val"
    holds_nan = True
    _FRAMES = range(6, 16)  # of every scene in the full release

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        release = self._subset if self._is_subset(root) else self._full
        passes, views = self._passes(selection), selection.cameras_and_steps("left_forward")
        for split, render_pass, view in itertools.product(self._splits(selection), passes, views):
            for pair in release(Folder(root), split, render_pass, *view):
                yield replace(pair, name=f"{render_pass}/{pair.name}") if len(passes) > 1 else pair

    def whole_count(self, root: Path, selection: Selection) -> int:
        counts = {"train": 19640, "val": 3824} if self._is_subset(root) else {"train": 20151, "val": 3933}
        copies = len(self._passes(selection)) * len(selection.cameras_and_steps("left_forward"))
        return copies * sum(counts[split] for split in self._splits(selection))

    def _full(
        self, root: Folder, split: str, render_pass: str, camera: str, step: int
    ) -> Iterator[PairFiles]:
        split = "TRAIN" if split == "train" else "TEST"
        all_frames = root.first_of(f"frames_{render_pass}pass", f"frames_{render_pass}pass_webp") / split
        all_flows, way = root / "optical_flow" / split, "Future" if step > 0 else "Past"
        scenes = {
            f"{letter}/{number}"
            for folder in (all_frames, all_flows)
            for letter in folder.folders()
            for number in (folder / letter).folders()
        }
        stem = f"OpticalFlowInto{way}_{{}}_{camera[0].upper()}"
        for scene in sorted(scenes):
            place = f"{scene}/into_{way.lower()}/{camera}"
            frames, flows = all_frames / scene / camera, all_flows / place
            for number in first_numbers(frames, r"(\d+)", flows, stem.format(r"(\d+)"), step):
                name, second = stem.format(number), frames.frame(shifted(number, step))
                # A scene's last frame has flow too, to a frame that was never rendered.
                if int(number) + step in self._FRAMES or second.is_file():
                    flow = flows.flow(name, ".pfm")
                    yield PairFiles(f"{split}/{place}/{name}", frames.frame(number), second, flow)

    @staticmethod
    def _subset(root: Folder, split: str, render_pass: str, camera: str, step: int) -> Iterator[PairFiles]:
        place = f"{split}/flow/{camera}/into_{'future' if step > 0 else 'past'}"
        frames, flows = root / split / f"image_{render_pass}" / camera, root / place
        # Scenes follow each other in one numbering, and only the absence of flow tells where one ends.
        for number in sorted(flows.numbers(r"(\d+)", FLOW_SUFFIXES)):
            pair = frames.frame(number), frames.frame(shifted(number, step))
            yield PairFiles(f"{place}/{number}", *pair, flows.flow(number))

    @staticmethod
    def _is_subset(root: Path) -> bool:
        has_flow = any((root / split / "flow").is_dir() for split in ("train", "val"))
        return has_flow and not (root / "optical_flow").is_dir()

    @staticmethod
    def _splits(selection: Selection) -> list[str]:
        return ["train", "val"] if selection.split == "all" else [selection.split]

    @staticmethod
    def _passes(selection: Selection) -> list[str]:
        return ["clean", "final"] if selection.render_pass == "both" else [selection.render_pass]


class Hd1k(Layout):
    """
    hd1k_input/image_2/000000_0010.png
    hd1k_input/image_2/000000_0011.png
    hd1k_flow_gt/flow_occ/000000_0010.png
    """

    official_pairs = 1047
    top_folders = "hd1k_(input|flow_gt|challenge|flow_uncertainty)"

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        frames, flows = Folder(root / "hd1k_input" / "image_2"), Folder(root / "hd1k_flow_gt" / "flow_occ")
        names = frames.numbers(r"(\d+_\d+)", FRAME_SUFFIXES) | flows.numbers(r"(\d+_\d+)", FLOW_SUFFIXES)
        for scene, of_scene in itertools.groupby(sorted(names), lambda name: name.partition("_")[0]):
            *firsts, last = of_scene
            # A sequence's last frame has flow too, so a pair needs a later name.
            for name in firsts or [last]:
                second = frames.frame(f"{scene}_{shifted(name.partition('_')[2], 1)}")
                yield PairFiles(name, frames.frame(name), second, flows.flow(name, ".png"))


class AutoFlow(Layout):
    """
    static_40k_png_1_of_4/table_0_batch_0/im0.png
    static_40k_png_1_of_4/table_0_batch_0/im1.png
    static_40k_png_1_of_4/table_0_batch_0/forward.flo
    """

    official_pairs = 40000
    top_folders = "static_40k.*"

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        for part in Folder(root).folders(self.top_folders):
            folder = Folder(root / part).first_of(part, "")  # unpacking can repeat the name
            for name in folder.folders():
                files = folder / name
                frames = files.frame("im0"), files.frame("im1")
                yield PairFiles(f"{part}/{name}", *frames, files.flow("forward"))

    def flow_name(self, pair: PairFiles) -> str:
        return f"{pair.name}/forward"
