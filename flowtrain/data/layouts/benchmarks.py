"""The data sets that have a test set and a server to submit to."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from flowtrain.data.io.flow_files import FLOW_SUFFIXES
from flowtrain.data.io.folders import Folder
from flowtrain.data.io.images import FRAME_SUFFIXES
from flowtrain.data.layouts.base import Layout, Selection, first_numbers, inside, shifted
from flowtrain.data.layouts.pair_files import PairFiles

_NOWHERE = Path("/dev/null/submission")  # It is empty, so a lookup in it gives a file's usual name.


def _within_submission(pairs: Iterator[PairFiles]) -> Iterator[PairFiles]:
    return (PairFiles(p.name, p.first, p.second, p.flow.relative_to(_NOWHERE)) for p in pairs)


class Sintel(Layout):
    """
    training/{clean,final}/alley_1/frame_0001.png
    training/{clean,final}/alley_1/frame_0002.png
    training/flow/alley_1/frame_0001.flo
    """

    official_pairs, official_test_pairs = 1041, 552
    top_folders = "training|test"
    test_tree = "test/{clean,final}/ambush_1/frame_0001.png"

    def __init__(self, render_pass: str) -> None:
        self._render_pass = render_pass

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        training = inside(root, "training", "flow")
        return self._pairs(training / self._render_pass, training / "flow", training / "occlusions")

    def test_pairs(self, root: Path) -> Iterator[PairFiles]:
        results = Folder(_NOWHERE / self._render_pass)
        return _within_submission(self._pairs(Folder(root / "test" / self._render_pass), results, results))

    @staticmethod
    def _pairs(all_frames: Folder, all_flows: Folder, all_masks: Folder) -> Iterator[PairFiles]:
        for scene in sorted({*all_frames.folders(), *all_flows.folders()}):
            frames, flows, masks = all_frames / scene, all_flows / scene, all_masks / scene
            for number in first_numbers(frames, r"frame_(\d+)", flows, r"frame_(\d+)", 1):
                stem = f"frame_{number}"
                pair = frames.frame(stem), frames.frame(f"frame_{shifted(number, 1)}")
                yield PairFiles(f"{scene}/{stem}", *pair, flows.flow(stem), mask=masks.frame(stem))


class _Kitti(Layout):
    top_folders = "training|testing"
    frame_folders: tuple[str, ...]  # A pair is read from the first of these that holds it.
    results_folder: str  # within a submission
    has_objects = False

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        training = inside(root, "training", "flow_occ")
        cameras = training.folders("colored_0|image_0|image_2")
        if cameras and set(cameras).isdisjoint(self.frame_folders):
            return  # This is the other year's data set, whose ground truth has the same names.
        flows, non_occluded, objects = training / "flow_occ", training / "flow_noc", training / "obj_map"
        for pair in self._pairs(training, flows, non_occluded):
            mask = objects.frame(pair.name) if self.has_objects else None
            yield replace(pair, flow_noc=non_occluded.flow(pair.name, ".png"), mask=mask)

    def test_pairs(self, root: Path) -> Iterator[PairFiles]:
        results = Folder(_NOWHERE / self.results_folder)
        return _within_submission(self._pairs(Folder(root / "testing"), results))

    def _pairs(self, split: Folder, *flows: Folder) -> Iterator[PairFiles]:
        cameras = [split / name for name in self.frame_folders]
        numbers = {n for folder in flows for n in folder.numbers(r"(\d+)_10", FLOW_SUFFIXES)}
        numbers |= {n for folder in cameras for n in folder.numbers(r"(\d+)_1[01]", FRAME_SUFFIXES)}
        for number in sorted(numbers):
            name, flow = f"{number}_10", flows[0].flow(f"{number}_10", ".png")
            choices = [PairFiles(name, one.frame(name), one.frame(f"{number}_11"), flow) for one in cameras]
            yield min(choices, key=lambda pair: len(pair.missing_frames()))


class Kitti2012(_Kitti):
    """
    training/{colored_0,image_0}/000000_10.png
    training/{colored_0,image_0}/000000_11.png
    training/flow_occ/000000_10.png
    """

    official_pairs, official_test_pairs = 194, 195
    frame_folders, results_folder = ("colored_0", "image_0"), ""
    test_tree = "testing/{colored_0,image_0}/000000_{10,11}.png"


class Kitti2015(_Kitti):
    """
    training/image_2/000000_10.png
    training/image_2/000000_11.png
    training/flow_occ/000000_10.png
    """

    official_pairs, official_test_pairs = 200, 200
    frame_folders, results_folder, has_objects = ("image_2",), "flow", True
    test_tree = "testing/image_2/000000_{10,11}.png"


class Middlebury(Layout):
    """
    other-data/Venus/frame10.png
    other-data/Venus/frame11.png
    other-gt-flow/Venus/flow10.flo
    """

    official_pairs, official_test_pairs = 8, 12
    top_folders = "other-data|other-gt-flow|eval-data"
    test_tree = "eval-data/Army/frame{10,11}.png"
    _WITH_TRUTH = "Dimetrodon|Grove[23]|Hydrangea|RubberWhale|Urban[23]|Venus"  # four others have none

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        frames, flows = Folder(root).first_of("other-data", "other-data-gray"), Folder(root / "other-gt-flow")
        return self._pairs(sorted({*flows.folders(), *frames.folders(self._WITH_TRUTH)}), frames, flows)

    def test_pairs(self, root: Path) -> Iterator[PairFiles]:
        frames = Folder(root).first_of("eval-data", "eval-data-gray")
        return _within_submission(self._pairs(frames.folders(), frames, Folder(_NOWHERE)))

    def flow_name(self, pair: PairFiles) -> str:
        return f"{pair.name}/flow10"

    @staticmethod
    def _pairs(names: list[str], frames: Folder, flows: Folder) -> Iterator[PairFiles]:
        for name in names:
            scene, flow = frames / name, (flows / name).flow("flow10")
            yield PairFiles(name, scene.frame("frame10"), scene.frame("frame11"), flow)


class Spring(Layout):
    """
    train/0001/frame_left/frame_left_0001.png
    train/0001/frame_left/frame_left_0002.png
    train/0001/flow_FW_left/flow_FW_left_0001.flo5
    """

    official_pairs, official_test_pairs = 19852, 3960  # both cameras, forward and backward
    top_folders = "train|test"
    test_tree = "test/0003/frame_{left,right}/frame_{left,right}_0001.png"
    holds_nan = True

    def pairs(self, root: Path, selection: Selection) -> Iterator[PairFiles]:
        train = Folder(root / "train")
        # Each camera and direction is a download of its own, so one that is wholly absent is no gap.
        present = {name for scene in train.folders() for name in (train / scene).folders()}
        views = [view for view in selection.cameras_and_steps("all") if self._flow_folder(*view) in present]
        return self._pairs(train, train, views or [("left", 1)])

    def test_pairs(self, root: Path) -> Iterator[PairFiles]:
        views = Selection().cameras_and_steps("all")
        return _within_submission(self._pairs(Folder(root / "test"), Folder(_NOWHERE), views))

    def whole_count(self, root: Path, selection: Selection) -> int:
        return 19852 // 4 * len(selection.cameras_and_steps("all"))

    def _pairs(self, split: Folder, results: Folder, views: list[tuple[str, int]]) -> Iterator[PairFiles]:
        for scene in split.folders():
            for camera, step in views:
                kind, start = self._flow_folder(camera, step), f"frame_{camera}"
                frames, flows = split / scene / start, results / scene / kind
                for number in first_numbers(frames, rf"{start}_(\d+)", flows, rf"{kind}_(\d+)", step):
                    yield PairFiles(
                        f"{scene}/{kind}/{kind}_{number}",
                        frames.frame(f"{start}_{number}"),
                        frames.frame(f"{start}_{shifted(number, step)}"),
                        flows.flow(f"{kind}_{number}", ".flo5"),
                        has_subpixels=True,
                    )

    @staticmethod
    def _flow_folder(camera: str, step: int) -> str:
        return f"flow_{'FW' if step > 0 else 'BW'}_{camera}"
