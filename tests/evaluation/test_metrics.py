import numpy as np
import pytest

from flowtrain import read_flow
from flowtrain.data.datasets import DataConfig, open_dataset
from flowtrain.evaluation.metrics import metrics_for
from flowtrain.evaluation.pictures import flow_to_colour
from flowtrain.evaluation.runner import score
from tests.helpers import SAMPLE_FOLDERS


def figures(dataset, *pairs):
    return {m.name: m.average([m.tally(*pair) for pair in pairs]) for m in metrics_for(dataset)}


def pair(error, length, pixels):
    truth = np.full((1, pixels, 2), (length, 0), np.float32)
    return truth + np.float32([0, error]), truth, np.ones((1, pixels), bool)


def test_each_benchmark_has_its_own_outliers_and_averaging():
    pairs = pair(4, 10, pixels=1), pair(4, 100, pixels=1), pair(1, 10, pixels=8), pair(0, 0, pixels=0)
    assert figures("sintel_final", *pairs) == {"epe": 1.6}
    assert figures("kitti2015", *pairs) == {"epe": 3, "fl_all": 10}
    assert figures("kitti2012", *pairs)["out_all"] == pytest.approx(200 / 3)


def test_the_kitti_devkits_known_values(samples):
    folder = samples / "reference" / "kitti2015_devkit"
    result = figures("kitti2015", (read_flow(folder / "flow_est.png")[0], *read_flow(folder / "flow_gt.png")))
    assert result == pytest.approx({"epe": 12.200723, "fl_all": 20.6879}, abs=1e-4)
    for number, epe, outliers in [("000045", 10.627078, 78.5603), ("000157", 2.750399, 34.0476)]:
        estimate, _ = read_flow(samples / f"reference/kitti2012_lk/LKflow_{number}_10.png")
        truth = read_flow(samples / f"KITTI2012/training/flow_noc/{number}_10.png")
        result = figures("kitti2012", (estimate, *truth))
        assert (result["epe"], result["out_noc"]) == pytest.approx((epe, outliers), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "epe"),
    [("middlebury", 4.2955), ("chairs", 3.8847), ("sintel_final", 12.1970), ("kitti2012", 27.3235)],
)
def test_zero_flow_scores_its_known_value(samples, name, epe):
    dataset = open_dataset(DataConfig(name, str(samples / SAMPLE_FOLDERS[name]), "all"), "val")
    scores = score(lambda first, _: np.zeros((*first.shape[:2], 2)), dataset, range(len(dataset.pairs)))
    assert scores.metrics == scores.zero_flow
    assert scores.metrics["epe"] == pytest.approx(epe, abs=1e-4)


def test_no_motion_is_white_and_rightward_is_red():
    colours = flow_to_colour(np.float32([[[0, 0], [2, 0], [-9, 0]]]), 2)
    assert colours.tolist() == [[[255, 255, 255], [255, 0, 0], [0, 255, 255]]]
