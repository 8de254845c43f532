import numpy as np
import pytest

from flowtrain import read_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.evaluation.metrics import Errors, metrics_for
from flowtrain.evaluation.runner import score
from tests.helpers import SAMPLE_FOLDERS


def figures(dataset, *pairs):
    """Each pair is an estimate, the truth and its valid pixels, and perhaps the marked pixels."""
    errors = [Errors(*pair[:3], pair[3] if len(pair) > 3 else None) for pair in pairs]
    return {m.name: m.average(list(filter(None, map(m.sum, errors)))) for m in metrics_for(dataset)}


def pair(error, length, pixels):
    truth = np.full((1, pixels, 2), (length, 0), np.float32)
    return truth + np.float32([0, error]), truth, np.ones((1, pixels), bool)


def test_each_benchmark_has_its_own_outliers_and_averaging():
    pairs = pair(4, 10, pixels=1), pair(4, 100, pixels=1), pair(1, 10, pixels=8), pair(0, 0, pixels=0)
    assert figures("sintel_final", *pairs)["epe"] == 1.6
    assert [figures("kitti2015", *pairs)[name] for name in ("epe", "fl_all")] == [3, 10]
    assert figures("kitti2012", *pairs)["out_all"] == pytest.approx(200 / 3)


def test_sintel_splits_by_occlusion_and_true_speed():
    truth = np.float32([[[9.9, 0], [0, 10], [40, 0], [0, -41]]])
    estimate = truth + np.float32([[[1, 0], [2, 0], [4, 0], [8, 0]]])
    result = figures("sintel_clean", (estimate, truth, np.ones((1, 4), bool), np.array([[0, 1, 0, 1]]) > 0))
    expected = {"epe": 3.75, "epe_matched": 2.5, "epe_unmatched": 5, "epe_s0_10": 1, "epe_s10_40": 3}
    assert result == pytest.approx(expected | {"epe_s40_plus": 8})
    assert figures("sintel_clean", pair(1, 1, pixels=2))["epe_matched"] is None


def test_the_angular_error_is_between_vectors_with_a_third_part_of_one():
    estimate, truth = np.random.default_rng(0).normal(0, 3, (2, 4, 5, 2)).astype(np.float32)
    one, other = (np.dstack([flow, np.ones((4, 5))]) for flow in (estimate, truth))
    cosines = (one * other).sum(2) / np.linalg.norm(one, axis=2) / np.linalg.norm(other, axis=2)
    result = figures("middlebury", (estimate, truth, np.ones((4, 5), bool)))
    assert result["angular_error"] == pytest.approx(np.degrees(np.arccos(cosines)).mean())


def test_spring_takes_the_nearest_of_four_vectors():
    random = np.random.default_rng(0)
    truth = (random.normal(0, 60, (30, 30, 1, 2)) + random.normal(0, 3, (30, 30, 4, 2))).astype(np.float32)
    estimate = truth[:, :, 2] + random.normal(0, 3, (30, 30, 2)).astype(np.float32)
    error = np.linalg.norm(truth - estimate[:, :, None], axis=3).min(2)
    weights = [1 - (i - 1) / 100 for i in range(1, 101)]
    expected = {
        "epe": error.mean(),
        "1px": 100 * (error > 1).mean(),
        "fl": 100 * ((error > 3) & (error > 0.05 * np.linalg.norm(truth, axis=3).max(2))).mean(),
        "wauc": 100 * np.average([(error <= i / 20).mean() for i in range(1, 101)], weights=weights),
    }
    assert figures("spring", (estimate, truth, np.ones((30, 30), bool))) == pytest.approx(expected, rel=1e-5)
    assert figures("spring", pair(1, 0, pixels=1))["wauc"] == pytest.approx(100 * sum(weights[19:]) / 50.5)


def test_the_kitti_devkits_known_values(samples):
    folder = samples / "reference" / "kitti2015_devkit"
    result = figures("kitti2015", (read_flow(folder / "flow_est.png")[0], *read_flow(folder / "flow_gt.png")))
    assert (result["epe"], result["fl_all"]) == pytest.approx((12.200723, 20.6879), abs=1e-4)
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
    scores = score(lambda first, _: np.zeros((*first.shape[:2], 2)), dataset)
    assert scores.metrics == scores.zero_flow
    assert scores.metrics["epe"] == pytest.approx(epe, abs=1e-4)
