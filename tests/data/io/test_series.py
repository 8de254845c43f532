"""Which frames make a pair, as `predict` sees it."""

import pytest

from flowtrain import FlowtrainError
from flowtrain.data.io.sequences import open_sequence
from flowtrain.data.io.series import FrameChoice


def touch(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def predicted_segments(root, stems, **choice):
    touch(root, " ".join(f"{stem}.png" for stem in stems.replace("|", " ").split()))
    return " | ".join(
        " ".join(path.stem for path in segment)
        for segment in open_sequence([root], FrameChoice(**choice)).segments
    )


@pytest.mark.parametrize(
    "segments",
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
        "000000_10 000000_11 | 000001_10 000001_11 | 000002_10 000002_11",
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
def test_predict_pairs_each_series_along_time_and_never_across_a_gap(tmp_path, segments):
    assert predicted_segments(tmp_path, segments) == segments


@pytest.mark.parametrize(
    ("stems", "message", "choice", "segments"),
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
def test_ambiguous_names_are_refused_with_the_key_that_settles_them(
    tmp_path, stems, message, choice, segments
):
    with pytest.raises(FlowtrainError, match=message):
        predicted_segments(tmp_path, stems)
    assert predicted_segments(tmp_path, stems, **choice) == segments


def test_a_gap_and_a_stray_picture_are_reported(tmp_path, caplog):
    caplog.set_level("INFO")
    assert predicted_segments(tmp_path, "0 1 2 4 logo 1_colour") == "0 1 2"
    assert "gap from 2 to 4" in caplog.text and "logo.png" in caplog.text
    assert predicted_segments(tmp_path, "0 1 2 4", max_step=2) == "0 1 2 4"


def test_predict_pairs_nothing_across_folders_or_of_one_moment(tmp_path):
    touch(tmp_path, "a/0.png a/1.png b/2.png b/3.png")
    assert open_sequence(sorted(tmp_path.glob("*/*")), FrameChoice()).pair_count == 2
    with pytest.raises(FlowtrainError, match="no frame follows another"):
        predicted_segments(tmp_path / "c", "left_0 right_0 depth_0")
