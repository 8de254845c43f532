"""One rule says which frames make a pair, for `predict` and for `data=folder`."""

import pytest

from flowtrain import FlowtrainError
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.io.footage import open_footage
from flowtrain.data.io.series import FrameChoice


def touch(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def predicted_runs(root, stems, **choice):
    touch(root, " ".join(f"{stem}.png" for stem in stems.replace("|", " ").split()))
    return " | ".join(
        " ".join(path.stem for path in run) for run in open_footage([root], FrameChoice(**choice))._runs
    )


def folder_pairs(root, files, purpose="train", **keys):
    touch(root, files)
    pairs = open_dataset(DataConfig("folder", str(root), **keys), purpose).pairs.files
    return [" ".join(str(path.relative_to(root)) for path in (p.first, p.second, p.flow)) for p in pairs]


@pytest.mark.parametrize(
    "runs",
    [
        "f8 f9 f10",
        "cam1.7 cam1.8 cam1.9 cam1.10 cam1.11 cam1.12",
        "0.05 0.1 0.15",
        "t0.5 t1.0 t1.5 t2.0",
        "1305031102.943 1305031102.975 1305031103.011 1305031103.043",
        "cam0_0001 cam0_0002 | cam1_0001 cam1_0002",
        "0000_cam0 0001_cam0 | 0000_cam1 0001_cam1",
        "clip1_0001 clip1_0002 | clip2_0003 clip2_0004",
        "frame0001_0 frame0002_0 | frame0001_1 frame0002_1",
        "00001_img1 00001_img2 | 00002_img1 00002_img2",
        "0 1 2 | 4 5",
        "0 5 10 | 20 25",
        "0 33 67 100 | 167 200",
        "0001_1699 0002_1733 0003_1766 | 0005_1833 0006_1866",
        "IMG_20241231_235958 IMG_20241231_235959 IMG_20250101_000000",
        "12-00-59 12-01-00 12-01-01",
        "gopro5_vid_0001 gopro5_vid_0002 gopro5_vid_0003",
        "0000_colour 0001_colour 0002_colour",
        "after before later",
        "t0 t0.5 t1 t1.5 t2",
        "f_-2 f_-1 f_0 f_1",
        "202401011150 202401011155 202401011200",
        "2024-01-30 2024-01-31 2024-02-01",
        "00m58s 00m59s 01m00s",
        "2024_clip_01 2024_clip_02 2024_clip_03",
        "0001_ab3f 0002_9c1d 0003_77ee | 0005_abcd 0006_e",
        "cam1_0 cam1_1 cam1_2 cam1_3 | cam2_0 cam2_2 cam2_4",
    ],
)
def test_predict_pairs_each_series_along_time_and_never_across_a_gap(tmp_path, runs):
    assert predicted_runs(tmp_path, runs) == runs


@pytest.mark.parametrize(
    ("stems", "message", "choice", "runs"),
    [
        (
            "0_colour 0_depth 1_colour 1_depth",
            "0_colour and 0_depth",
            {"pattern": "*_colour"},
            "0_colour 1_colour",
        ),
        ("00_10 00_11 01_10 01_11", r"frames='\*_#'", {"pattern": "*_#.png"}, "00_10 00_11 | 01_10 01_11"),
        ("00_10 00_11 01_10 01_11", r"frames='#_\*'", {"pattern": "#_*"}, "00_10 01_10 | 00_11 01_11"),
        ("cam0_1 cam1_1 cam2_1", "no frame follows another", {"pattern": "cam#_1"}, "cam0_1 cam1_1 cam2_1"),
    ],
)
def test_ambiguous_names_are_refused_with_the_key_that_settles_them(tmp_path, stems, message, choice, runs):
    with pytest.raises(FlowtrainError, match=message):
        predicted_runs(tmp_path, stems)
    assert predicted_runs(tmp_path, stems, **choice) == runs


def test_a_gap_and_a_stray_picture_are_reported(tmp_path, caplog):
    caplog.set_level("INFO")
    assert predicted_runs(tmp_path, "0 1 2 4 logo 1_colour") == "0 1 2"
    assert "gap from 2 to 4" in caplog.text and "logo.png" in caplog.text
    assert predicted_runs(tmp_path, "0 1 2 4", max_step=2) == "0 1 2 4"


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


def test_predict_pairs_nothing_across_folders_or_of_one_moment(tmp_path):
    touch(tmp_path, "a/0.png a/1.png b/2.png b/3.png")
    assert open_footage(sorted(tmp_path.glob("*/*")), FrameChoice()).pair_count == 2
    with pytest.raises(FlowtrainError, match="no frame follows another"):
        predicted_runs(tmp_path / "c", "left_0 right_0 depth_0")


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
