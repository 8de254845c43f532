"""Which of the user's files make a pair, and which pairs are held out. The files are empty."""

import pytest

from flowtrain import FlowtrainError
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset


def touch(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def folder_pairs(root, files, purpose="train", **keys):
    touch(root, files)
    pairs = open_dataset(DataConfig("folder", str(root), **keys), purpose).pairs.files
    return [" ".join(str(path.relative_to(root)) for path in (p.first, p.second, p.flow)) for p in pairs]


@pytest.mark.parametrize(
    ("pairs", "others"),
    [
        (["0_cam0.png 1_cam0.png flow/0_cam0.flo", "0_cam1.png 1_cam1.png flow/0_cam1.flo"], ""),
        (["0_0.png 1_0.png 0_0.flo", "0_1.png 1_1.png 0_1.flo"], ""),
        (["00_10.png 00_11.png 00_10.flo", "01_10.png 01_11.png 01_10.flo"], ""),
        (["0.png 5.png 0.flo", "5.png 10.png 5.flo", "20.png 25.png 20.flo"], "10.flo"),
        (["4.png 5.png 4.flo"], "0.png 2.png 0.flo 1.flo 2.flo 3.flo"),
        (["frames/frame_0000.png frames/frame_0001.png flow/flow_0000.flo"], "flow/flow_bw_0001.flo"),
        (["RGB/shot_7.png RGB/shot_8.png Flow/forward/motion_0007.npz"], "Flow/backward/motion_0008.npz"),
        (["0_colour.png 1_colour.png 0.flo"], "0_depth.png 1_depth.png 0_depth.npy"),
        (["left_0.png left_1.png 0.flo"], "mask_0.png mask_1.png"),
        (["0.png 1.png 0_1.flo", "0.png 2.png 0_2.flo"], "1_0.flo"),
        (["t0/00000.png t1/00000.png flow/00000.pfm", "t0/00001.png t1/00001.png flow/00001.pfm"], ""),
        (
            [f"{n}-img_0.png {n}-img_1.png {n}-flow_01.flo" for n in ("0000000", "0000001")],
            "0000000-flow_10.flo 0000000-occ_01.png 0000000-oids_0.png "
            "0000000-oids_1.png 0000000-mb_weights_01.pfm",
        ),
        (["a/im0.png a/im1.png a/forward.flo", "b/im0.png b/im1.png b/forward.flo"], ""),
        (["jet_a.tif jet_b.tif jet.flo"], ""),
        (["p0a.tif p0b.tif p0.flo", "p1a.tif p1b.tif p1.flo"], ""),
        (["x_img1.png x_img2.png x_flow.flo"], "x_img3.png x.npz"),
        (["0.png 1.png 0_flow.png"], "0.npy"),
        (
            [f"{s}/frames/0.png {s}/frames/1.png {s}/flow/0.flo" for s in ("back", "front", "optical_flow")],
            "",
        ),
        ([f"frames/{s}/0.png frames/{s}/1.png flow/{s}/0.flo" for s in ("forward", "reverse")], ""),
        ([f"{s}/0.png {s}/1.png flow/{s}/0.flo" for s in ("ir", "rgb")], ""),
        (["park_0.png park_1.png park_0.flo", "seg1_0.png seg1_1.png seg1_0.flo"], ""),
        ([f"frame_{n}.png frame_{n + 1}.png flow_{n}.flo" for n in range(1, 13)], ""),
        (["frames/a/0.png frames/a/1.png flow/a/0.flo", "frames/b/0.png frames/b/1.png flow/b/0.flo"], ""),
    ],
)
def test_the_flow_files_names_decide(tmp_path, pairs, others):
    assert folder_pairs(tmp_path, " ".join([*pairs, others])) == pairs


def test_flow_that_fits_two_cameras_is_refused_until_one_is_chosen(tmp_path):
    files = "left_0.png left_1.png right_0.png right_1.png flow/0.flo"
    with pytest.raises(FlowtrainError, match=r"left_0 or of right_0.*data\.frames='left_\*'"):
        folder_pairs(tmp_path, files)
    assert folder_pairs(tmp_path, files, frames="left_*") == ["left_0.png left_1.png flow/0.flo"]


@pytest.mark.parametrize(
    ("name", "key"), [("image_{camera}/{time}.png", "*#"), ("frames/{time}_{camera}.png", "#_0")]
)
def test_two_cameras_are_not_taken_for_two_moments(tmp_path, name, key):
    files = (
        " ".join(name.format(camera=camera, time=time) for camera in (0, 1) for time in (7, 8))
        + " flow/7.flo"
    )
    with pytest.raises(FlowtrainError, match="two cameras"):
        folder_pairs(tmp_path, files)
    assert folder_pairs(tmp_path, files, frames=key) == [" ".join([*files.split()[:2], "flow/7.flo"])]


def test_when_nothing_pairs_real_files_are_named(tmp_path):
    with pytest.raises(
        FlowtrainError, match=r"frames/x7\.png and frames/x8\.png, and flow such as flow/y1\.flo"
    ):
        folder_pairs(tmp_path, "frames/x7.png frames/x8.png flow/y1.flo")


@pytest.mark.parametrize(
    ("training", "held_out", "other"),
    [
        ("train", "test", ""),
        ("Training", "VALIDATION", "Testing"),
        ("a/train a/train/more b", "a/valid", "a/unsorted"),
        ("2024/clips", "2024/clips/held_out", ""),
        ("city_train", "city_val", "city_test_2"),
        ("TrainImages", "TestImages", ""),
        ("train/crash_test", "val/crash_test val/road", ""),
        ("train_val", "test", ""),
        ("train_station test_tube", "", ""),
        ("car train", "", ""),
        ("test1 test2", "", ""),
    ],
)
def test_a_held_out_folder_is_never_trained_on(tmp_path, training, held_out, other):
    files = " ".join(
        f"{name}/0.png {name}/1.png {name}/0.flo" for name in f"{training} {held_out} {other}".split()
    )

    def folders(purpose):
        return {pair.partition("/0.png")[0] for pair in folder_pairs(tmp_path, files, purpose)}

    assert (folders("train"), folders("val")) == (set(training.split()), set((held_out or training).split()))


def test_splits_below_the_frames_and_the_flow(tmp_path):
    pairs = [f"frames/{name}/0.png frames/{name}/1.png flow/{name}/0.flo" for name in ("train", "val")]
    assert [folder_pairs(tmp_path, " ".join(pairs), purpose) for purpose in ("train", "val")] == [
        [one] for one in pairs
    ]


def test_a_folder_of_test_pairs_alone_is_not_trained_on(tmp_path):
    with pytest.raises(FlowtrainError, match="no whole pair is in the train split"):
        folder_pairs(tmp_path, "test/0.png test/1.png test/0.flo")


def listed(root, purpose="train", **options):
    pairs = open_dataset(DataConfig("folder", str(root), **options), purpose).pairs
    names = [tuple(str(path.relative_to(root)) for path in (p.first, p.second, p.flow)) for p in pairs.files]
    return names, [path.name for pair in pairs.incomplete for path in pair.missing()]


@pytest.mark.parametrize(
    ("files", "pairs", "gaps"),
    [
        (
            "f9.png f10.png f11.png f9.flo f10.npy f9_colour.png",
            ["f9.png f10.png f9.flo", "f10.png f11.png f10.npy"],
            [],
        ),
        ("1.png 2.png 4.png 5.png 1.flo 2.flo 4.flo", ["1.png 2.png 1.flo", "4.png 5.png 4.flo"], ["3.png"]),
        ("t0.jpg t40.jpg t80.jpg t0.flo t40.flo", ["t0.jpg t40.jpg t0.flo", "t40.jpg t80.jpg t40.flo"], []),
        (
            "a_img1.png a_img2.png a_flow.png b_img1.png b_flow.flo",
            ["a_img1.png a_img2.png a_flow.png"],
            ["b_img2.png"],
        ),
        ("images/1.png images/2.png flows/1.png", ["images/1.png images/2.png flows/1.png"], []),
        ("1.png 2.png flow/1.flo flow/1_colour.png", ["1.png 2.png flow/1.flo"], []),
        (
            "a/frames/1.png a/frames/2.png a/flow/1.flo b/1.png b/2.png",
            ["a/frames/1.png a/frames/2.png a/flow/1.flo"],
            ["1.flo"],
        ),
        ("1.png 1_mask.png 2.png 2_mask.png 1.flo", ["1.png 2.png 1.flo"], []),
        ("0.05.png 0.1.png 0.05.flo", ["0.05.png 0.1.png 0.05.flo"], []),
        ("before.png later.png before.flo", ["before.png later.png before.flo"], []),
    ],
    ids=[
        "side by side",
        "a jump",
        "times",
        "named pairs",
        "two folders",
        "from predict",
        "scenes",
        "masks",
        "seconds",
        "words",
    ],
)
def test_the_users_own_folder(tmp_path, files, pairs, gaps):
    touch(tmp_path, files)
    assert listed(tmp_path) == ([tuple(pair.split()) for pair in pairs], gaps)


def test_the_users_own_split_and_a_link_that_loops(tmp_path):
    touch(tmp_path, "train/1.png train/2.png train/1.flo val/1.png val/2.png val/1.flo")
    (tmp_path / "val" / "again").symlink_to(tmp_path / "val")
    assert listed(tmp_path, "val")[0] == [("val/1.png", "val/2.png", "val/1.flo")]
    assert len(listed(tmp_path, split="all")[0]) == 2


def test_the_users_folder_takes_in_nothing_from_beside_it(tmp_path):
    names = "1.png", "2.png", "1.flo"
    for place in ("images", "mine/a/train", "mine/a/val"):
        touch(tmp_path / place, " ".join(names))
    touch(tmp_path, "mine/runs/notes.txt")
    assert listed(tmp_path / "images")[0] == [names]
    assert listed(tmp_path / "mine")[0] == [tuple(f"a/train/{name}" for name in names)]
    mixed = DataConfig("mixture", str(tmp_path), sets=["folder", "sintel"]).members()
    assert [member.config.root for member in mixed] == [None, str(tmp_path), str(tmp_path)]
