"""`evaluate` with predictions, DIS and several data sets, and `submit`."""

import json
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from flowtrain import load_model, read_flow, write_flow
from flowtrain.data.dis import dis_flow
from tests.helpers import CHECKPOINT, SAMPLE_FOLDERS, moving_frames, pair_paths, write_dataset, write_frame


@pytest.fixture
def evaluate(cli):
    def run(*arguments):
        code, run.output, run.error = cli("evaluate", *arguments, "output=a.json", "device=cpu")
        assert code == 0, run.error
        return json.loads(Path("a.json").read_text())

    return run


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("chairs", "00003_flow.flo"),
        ("sintel_final", "scene_3/frame_0009.flo"),
        ("sintel_final", "final/scene_3/frame_0009.npy"),
        ("kitti2015", "flow/000003_10.png"),
        ("middlebury", "S3/flow10.flo"),
        ("middlebury", "S3/frame10.flo"),
        ("hd1k", "000003_0009.flo"),
        ("spring", "0003/flow_FW_left/flow_FW_left_0009.flo5"),
        ("autoflow", "static_40k_png_1_of_4/table_0_batch_3/forward.flo"),
        ("folder", "s3/f9.pfm"),
    ],
)
def test_predictions_are_found_by_the_ground_truths_names(evaluate, tmp_path, name, file):
    write_dataset(tmp_path / "set", name)
    write_flow(tmp_path / "guess" / file, np.full((40, 56, 2), (3, 4)))
    result = evaluate("predictions=guess", f"data={name}", "data.root=set")
    assert (result["metrics"]["epe"], result["pairs"], result["partial"]) == (4, 1, True)
    assert name == "chairs" or "2 left out for missing files, such as guess/" in evaluate.output


def test_kitti_2015_by_object_and_occlusion_with_no_frames(evaluate, tmp_path):
    training, wrong = tmp_path / "set" / "training", np.arange(10) < 4
    write_flow(training / "flow_occ/000000_10.png", np.zeros((1, 10, 2)))
    write_flow(training / "flow_noc/000000_10.png", np.zeros((1, 10, 2)), [np.arange(10) >= 2])
    write_frame(training / "obj_map/000000_10.png", np.uint8([[3, 0, 0, 1, 1, 0, 0, 0, 0, 2]]))
    write_flow(tmp_path / "guess/000000_10.png", np.where(wrong[None, :, None], (5, 0), 0))
    metrics = evaluate("predictions=guess", "data=kitti2015", "data.root=set", "pictures=worst")["metrics"]
    expected = {"epe": 2, "fl_all": 40, "fl_bg": 100 / 3, "fl_fg": 50, "epe_noc": 1.25, "fl_all_noc": 25}
    assert metrics == pytest.approx(expected | {"fl_bg_noc": 20, "fl_fg_noc": 100 / 3})


def test_a_metric_on_fewer_pairs_says_so(evaluate, tmp_path):
    write_dataset(tmp_path / "set", "sintel_clean")
    write_frame(tmp_path / "set/training/occlusions/scene_2/frame_0009.png", np.zeros((40, 56), np.uint8))
    result = evaluate("baseline=dis", "data=sintel_clean", "data.root=set")
    assert (result["zero_flow"]["epe_matched"], result["zero_flow"]["epe_unmatched"]) == (2, None)
    assert "(on 1 of these 3 pairs)" in evaluate.output
    assert "3 of 1041 pairs" in evaluate.output


def test_predictions_are_not_taken_for_ground_truth_nor_one_kitti_for_the_other(cli, evaluate, tmp_path):
    write_dataset(tmp_path / "Sintel", "sintel_final")
    write_flow("flow/scene_3/frame_0009.flo", np.zeros((40, 56, 2)))
    assert evaluate("predictions=flow", "data=sintel_final", "data.root=.")["metrics"]["epe"] == 3
    write_dataset(tmp_path / "KITTI", "kitti2015")
    write_flow("guess/000001_10.flo", np.zeros((40, 56, 2)))
    write_frame(tmp_path / "guess/000001_10.png", moving_frames(1)[0])  # a picture of it
    assert evaluate("predictions=guess", "data=kitti2015", "data.root=KITTI")["metrics"]["epe"] == 1
    assert (
        "no kitti2012 pairs" in cli("evaluate", "predictions=guess", "data=kitti2012", "data.root=KITTI")[2]
    )


def test_holes_in_a_prediction_are_reported(evaluate, tmp_path):
    write_dataset(tmp_path / "set", "middlebury", numbers=[2])
    write_flow(
        tmp_path / "guess/S2/flow10.flo", np.full((40, 56, 2), (2, 0)), np.arange(40 * 56).reshape(40, 56) % 2
    )
    result = evaluate("predictions=guess", "data=middlebury", "data.root=set")
    assert (result["metrics"]["epe"], result["unknown_pixels"]) == (1, 20 * 56)
    assert "S2 has unknown" in evaluate.error


def test_several_benchmarks_give_what_each_gives_alone(evaluate, tmp_path):
    for name in ("sintel_clean", "sintel_final", "kitti2012", "kitti2015"):
        write_dataset(tmp_path / "sets" / name.partition("_")[0], name)
    common = f"checkpoint={CHECKPOINT}", "data.root=sets"
    result = evaluate(*common, "data=sintel,kitti", "baseline=dis", "pictures=worst", "worst=2")
    assert list(result["benchmarks"]) == ["sintel_clean", "sintel_final", "kitti2012", "kitti2015"]
    alone = evaluate(*common, "data=kitti2015")
    assert result["metrics"]["kitti2015/fl_all"] == alone["metrics"]["fl_all"]
    assert (
        result["benchmarks"]["kitti2015"]["dis"]
        == evaluate("baseline=dis", common[1], "data=kitti2015")["metrics"]
    )
    worst = max(alone["per_pair"], key=lambda name: alone["per_pair"][name]["epe"])
    assert cv2.imread(f"worst/kitti2015_worst_01_{worst}.png").shape[1] == 2 * 56
    assert len(list(Path("worst").iterdir())) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predictions=absent data=kitti2012", "absent: no such folder"),
        ("predictions=set data=kitti2012", "such as set/000001_10.png"),
        ("predictions=guess data=kitti2012", "guess/000001_10.png: is 6x4, expected 56x40"),
        ("predictions=guess checkpoint=a.pt data=kitti2012", "not both"),
        ("baseline=dis data=kitti2012,raft", "raft"),
        ("baseline=dis data=kitti2012,spring", "no spring pairs here"),
    ],
)
def test_a_mistake_is_named(cli, tmp_path, arguments, message):
    write_dataset(tmp_path / "set", "kitti2012")
    write_flow(tmp_path / "guess/000001_10.png", np.zeros((4, 6, 2)))
    code, _, error = cli("evaluate", *arguments.split(), "data.root=set")
    assert (code, message in error) == (2, True), error


@pytest.mark.parametrize("size", [(1, 1), (9, 300), (300, 9), (64, 1500)])
def test_dis_takes_any_size(size):
    assert dis_flow(*moving_frames(2, size)).shape == (*size, 2)


@pytest.mark.parametrize(
    ("name", "zero", "dis"),
    [
        ("middlebury", 4.2955, 0.377),
        pytest.param("chairs", 3.8847, 2.453, marks=pytest.mark.slow),
        pytest.param("sintel_final", 12.197, 5.893, marks=pytest.mark.slow),
        pytest.param("kitti2012", 27.3235, 7.809, marks=pytest.mark.slow),
    ],
)
def test_dis_scores_its_known_value(evaluate, samples, name, zero, dis):
    result = evaluate(
        "baseline=dis", f"data={name}", f"data.root={samples / SAMPLE_FOLDERS[name]}", "data.split=all"
    )
    assert result["zero_flow"]["epe"] == pytest.approx(zero, abs=1e-4)
    assert result["metrics"]["epe"] == pytest.approx(dis, rel=0.005)


def test_the_devkits_known_values_from_the_command_line(evaluate, samples, tmp_path):
    (tmp_path / "guess").mkdir()
    for path in (samples / "reference/kitti2012_lk").iterdir():
        shutil.copy(path, tmp_path / "guess" / path.name.removeprefix("LKflow_"))
    per_pair = evaluate("predictions=guess", "data=kitti2012", f"data.root={samples}")["per_pair"]
    found = [
        per_pair[name][metric] for name in ("000045_10", "000157_10") for metric in ("avg_noc", "out_noc")
    ]
    assert found == pytest.approx([10.627078, 78.5603, 2.750399, 34.0476], abs=1e-4)

    (tmp_path / "set/training/flow_occ").mkdir(parents=True)
    shutil.copy(samples / "reference/kitti2015_devkit/flow_gt.png", "set/training/flow_occ/000000_10.png")
    shutil.copy(samples / "reference/kitti2015_devkit/flow_est.png", "guess/000000_10.png")
    old, new = (
        evaluate("predictions=guess", f"data=kitti{year}", "data.root=set")["metrics"]
        for year in (2012, 2015)
    )
    assert (new["epe"], old["out_all"], new["fl_all"]) == pytest.approx(
        (12.200723, 28.6052, 20.6879), abs=1e-4
    )


@pytest.mark.parametrize(
    ("name", "files", "is_zipped"),
    [
        ("sintel_final", ["final/scene_1/frame_0009.flo"], False),
        ("kitti2012", ["000001_10.png"], True),
        ("kitti2015", ["flow/000001_10.png"], True),
        ("middlebury", ["S1/flow10.flo"], True),
        (
            "spring",
            ["0001/flow_FW_left/flow_FW_left_0009.flo5", "0001/flow_BW_left/flow_BW_left_0010.flo5"],
            False,
        ),
    ],
)
def test_submit_writes_the_servers_layout(cli, tmp_path, name, files, is_zipped):
    frames = moving_frames(2)
    for path, frame in zip(pair_paths(name, 1), frames, strict=False):
        top, rest = path.split("/", 1)
        split = {"other-data": "eval-data"}.get(top, "testing" if "kitti" in name else "test")
        write_frame(tmp_path / "set" / split / rest, frame[..., ::-1])
    arguments = "submit", f"checkpoint={CHECKPOINT}", f"data={name}", "data.root=set", "device=cpu"
    code, _, error = cli(*arguments)
    assert (code, "takes only the whole set" in error) == (0, True)
    folder = tmp_path / "submission" / name.partition("_")[0]
    assert {str(path.relative_to(folder)) for path in folder.rglob("*.*")} == set(files)
    np.testing.assert_allclose(
        read_flow(folder / files[0])[0], load_model(CHECKPOINT).predict(*frames), atol=1 / 127
    )
    if is_zipped:
        with zipfile.ZipFile(folder.with_suffix(".zip")) as archive:
            assert archive.namelist() == files
    assert "overwrite=true" in cli(*arguments)[2]
    if name == "kitti2015":
        assert cli(*arguments, "overwrite=true")[0] == 0


def test_submit_never_takes_training_frames_for_the_test_set(cli, tmp_path):
    write_dataset(tmp_path / "set", "kitti2015")
    code, _, error = cli("submit", f"checkpoint={CHECKPOINT}", "data=kitti2015", "data.root=set/training")
    assert (code, "testing/image_2" in error) == (2, True)


def test_submit_names_a_data_set_that_has_no_server(cli):
    code, _, error = cli("submit", f"checkpoint={CHECKPOINT}", "data=frames", "data.root=clip.mp4")
    assert code == 2
    assert "data: this command takes only its built-in choices, not flowtrain.Footage" in error
