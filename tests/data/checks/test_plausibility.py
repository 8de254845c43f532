"""Ground truth of another sign, order or scale is caught before it is used, and the named key reads it."""

import re

import cv2
import numpy as np
import pytest

from flowtrain import read_flow, write_flow
from flowtrain.data.checks.plausibility import require_fitting_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.errors import ConventionError
from tests.helpers import SAMPLE_FOLDERS, TINY, moving_frames, write_frame

FLOW = np.full((64, 96, 2), (3, 2), np.float32)
SCORE = "evaluate", "baseline=dis", "data=folder", "data.root=d"


def marked(value, share=0.01):
    return np.where(np.random.default_rng(0).random((64, 96, 1)) < share, value, FLOW)


def kitti(steps_a_pixel=64):
    return np.dstack([np.ones((64, 96)), FLOW[..., ::-1] * steps_a_pixel + 2**15]).astype(np.uint16)


def write_clip(root, stored):
    scene = moving_frames(1, (80, 120))[0]
    (root / "flow").mkdir(parents=True)
    for n in range(3):
        write_frame(root / "frames" / f"{n}.png", scene[8 - 2 * n :, 12 - 3 * n :][:64, :96])
    for n in range(2):
        if stored.dtype == np.uint16:
            write_frame(root / "flow" / f"{n}.png", stored)
        else:
            np.save(root / "flow" / f"{n}", stored)


@pytest.mark.parametrize(
    ("stored", "cause", "keys"),
    [
        (FLOW * (-1, 1), "sign of u", "data.flow_scale=[-1,1]"),
        (FLOW * (1, -1), "sign of v", "data.flow_scale=[1,-1]"),
        (-FLOW, "backward flow", "data.flow_scale=[-1,-1]"),
        (FLOW[..., ::-1], "swapped", "data.flow_order=vu"),
        (FLOW / 20, "scale", "data.flow_scale=[20,20]"),
        (FLOW / (96, 64), "scale", "data.flow_scale=[96,64]"),
        (kitti(128), "scale", "data.flow_scale=[0.5,0.5]"),
        (kitti()[..., ::-1], "red and blue", "data.flow_order=bgr"),
        (marked(9999), "marks unknown|mark unknown", "data.flow_unknown=9999"),
        (marked(0, 0.7), "mark unknown", "data.flow_unknown=0"),
    ],
)
def test_the_cause_is_named_with_the_key_that_reads_it(cli, tmp_path, stored, cause, keys):
    write_clip(tmp_path / "d", stored)
    code, _, error = cli(*SCORE)
    assert code == 2 and re.search(cause, error)
    assert re.findall(r"data\.flow_\w+=[-\w,\[\]]+(?:\.\d[\d,.]*])?", error) == [keys]
    code, output, _ = cli(*SCORE, keys)
    assert code == 0 and float(re.search(r"epe \(px\) +(\S+)", output)[1]) < 0.2


def test_check_data_reads_flow_by_the_same_keys(cli, tmp_path):
    write_clip(tmp_path / "d", kitti(128)[..., ::-1])
    assert cli("check-data", *SCORE[2:], "data.flow_order=bgr", "data.flow_scale=0.5")[0] == 0


def test_every_command_stops_before_any_work_unless_told_not_to(cli, tmp_path):
    write_clip(tmp_path / "d", -FLOW)
    for command in (["check-data"], ["train", *TINY], ["evaluate", "baseline=dis"]):
        code, _, error = cli(*command, *SCORE[2:])
        assert code == 2 and "data.check_flow=false" in error
    assert cli("train", *TINY, "validation.data=folder", "validation.root=d")[0] == 2
    assert not (tmp_path / "runs").exists()
    assert cli(*SCORE, "data.check_flow=false")[0] == 0


def test_scenes_in_two_conventions_are_refused(cli, tmp_path):
    write_clip(tmp_path / "d/a", FLOW)
    write_clip(tmp_path / "d/b", FLOW * (-1, 1))
    assert re.search(r"b/flow/0.npy: .* than .*a/flow/0.npy", cli(*SCORE)[2])


def test_flow_of_other_frames_is_refused(cli, tmp_path):
    write_clip(tmp_path / "d", np.random.default_rng(0).normal(0, 9, FLOW.shape))
    assert "no other sign, order or scale" in cli(*SCORE)[2]


@pytest.mark.parametrize("value", [1e9, -1e9, 1e6])
def test_a_huge_value_is_unknown_flow(tmp_path, value):
    write_clip(tmp_path, stored := marked(value))
    pair = open_dataset(DataConfig("folder", str(tmp_path)), "val").pairs[0]
    np.testing.assert_array_equal(pair.valid, stored[..., 0] == 3)
    assert abs(value) < 1e9 or np.array_equal(read_flow(tmp_path / "flow/0.npy")[1], pair.valid)


def test_a_key_that_nothing_would_read_is_refused(cli):
    assert "only for data=folder" in cli("evaluate", "baseline=dis", "data.flow_scale=-1")[2]


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("kitti2015", "chairs") else pytest.param(name, marks=pytest.mark.slow)
        for name in SAMPLE_FOLDERS
    ],
)
def test_no_real_pair_is_accused_and_each_is_when_it_is_wrong(samples, tmp_path, name):
    dataset = open_dataset(DataConfig(name, str(samples / SAMPLE_FOLDERS[name]), "all"), "val")
    for pair in dataset.pairs:
        for number, frame in enumerate((pair.first, pair.second)):
            cv2.imwrite(str(tmp_path / f"{number}.bmp"), frame[..., ::-1])
        write_flow(tmp_path / "0.flo", pair.flow, pair.valid)
        require_fitting_flow(open_dataset(DataConfig("folder", str(tmp_path)), "val"))
        with pytest.raises(ConventionError, match=r"flow_scale=\[1,1\]"):
            require_fitting_flow(open_dataset(DataConfig("folder", str(tmp_path), flow_scale=[2]), "val"))
