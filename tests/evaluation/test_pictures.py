import cv2
import numpy as np
import pytest
import torch

from flowtrain import FlowtrainError, flow_to_colour
from flowtrain.evaluation.pictures import colour_scale, colours_of


@pytest.mark.parametrize(("wheel", "steps"), [("middlebury", [15, 6, 4, 11, 13, 6]), ("even", [1] * 6)])
def test_colours_are_those_of_hsv_within_one_level(wheel, steps):
    v, u = np.mgrid[-60:61, -60:61].astype(np.float32)
    corners = np.cumsum([0, *steps]) / sum(steps)
    hue = np.interp(np.arctan2(v, u) / (2 * np.pi) % 1, corners, np.arange(7) * 60) % 360
    hsv = np.dstack([hue, np.minimum(np.hypot(u, v) / 50, 1), np.ones_like(u)]).astype(np.float32)
    colours = colours_of(torch.from_numpy(np.dstack([u, v])), 50, wheel).numpy()
    assert colours.dtype == np.uint8
    assert np.abs(colours - 255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).max() < 0.51


@pytest.mark.parametrize("count", [1, 2, 3, 101, 150, 4321])
def test_the_scale_is_the_99th_percentile(count):
    vectors = 20 * torch.randn(count, 2)
    assert colour_scale(vectors) == pytest.approx(np.percentile(vectors.norm(dim=1).numpy(), 99), rel=1e-5)


def test_the_scale_is_a_pixel_at_least():
    assert colour_scale(torch.zeros(0, 2)) == colour_scale(torch.full((4, 4, 2), 0.1)) == 1


def test_the_scale_takes_more_pixels_than_torchs_quantile():
    assert colour_scale(torch.tensor([3.0, 4.0]).expand(2**24 + 1, 2)) == 5


def test_the_public_wheel_keeps_the_flow_s_type_and_layout():
    flow = torch.randn(4, 2, 5, 7)
    expected = colours_of(flow.movedim(1, -1), 3, "even")
    assert torch.equal(flow_to_colour(flow, max_flow=3, wheel="even"), expected.movedim(-1, 1))
    colours = flow_to_colour(flow[0].movedim(0, -1).double().numpy()[::-1], max_flow=3, wheel="even")
    assert isinstance(colours, np.ndarray) and np.array_equal(colours, expected[0].flip(0))


def test_unknown_flow_is_black_and_does_not_set_the_scale():
    flow, valid = np.array([[[4, 0], [np.nan, 0], [1e10, 0], [99, 0]]]), [[1, 1, 1, 0]]
    assert flow_to_colour(flow, valid).tolist() == [[[255, 0, 0], *[[0, 0, 0]] * 3]]


@pytest.mark.parametrize(
    "arguments", [["a.flo"], [np.zeros((4, 5, 3))], [np.zeros((4, 5, 2)), np.ones((5, 4))]]
)
def test_the_public_wheel_refuses_other_shapes(arguments):
    with pytest.raises(FlowtrainError, match="flow_to_colour expects"):
        flow_to_colour(*arguments)


def test_no_motion_is_white_and_rightward_is_red():
    colours = colours_of(torch.tensor([[[0.0, 0], [2, 0], [-9, 0]]]), 2, "even")
    assert colours.tolist() == [[[255, 255, 255], [255, 0, 0], [0, 255, 255]]]
    downward = colours_of(torch.tensor([[[0.0, 1]]]), 1, "middlebury")
    assert downward.tolist() == [[[255, 234, 0]]]  # 13.75 of the 15 steps from red to yellow
