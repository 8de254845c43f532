"""`predict` gives the same flow in whatever form it gets the frames, and returns it in that form."""

import numpy as np
import pytest
import torch
from PIL import Image

from flowtrain import FlowtrainError, load_model
from tests.helpers import CHECKPOINT, moving_frames


@pytest.fixture(scope="module")
def model():
    return load_model(CHECKPOINT)


def channels_first(array):
    return torch.from_numpy(array).movedim(-1, -3)


def unchanged(array):
    return array


@pytest.mark.parametrize(
    ("form", "form_of_flow"),
    [
        (lambda frame: frame / 255, unchanged),
        (lambda frame: (frame / 255).astype(">f4"), unchanged),
        (lambda frame: Image.fromarray(frame).convert("RGBA"), unchanged),
        (torch.from_numpy, torch.from_numpy),
        (channels_first, channels_first),
        (lambda frame: (channels_first(frame) / 255).requires_grad_(), channels_first),
        (lambda frame: frame.transpose(2, 0, 1), lambda flow: flow.transpose(2, 0, 1)),
    ],
)
def test_a_frame_s_form_changes_only_the_flow_s(model, form, form_of_flow):
    frames = moving_frames(2)
    flow, expected = model.predict(*map(form, frames)), form_of_flow(model.predict(*frames))
    assert type(flow) is type(expected)
    torch.testing.assert_close(flow, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("form", [unchanged, channels_first])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_batch_gives_each_pair_s_flow(model, form, channels):
    frames = np.array(moving_frames(4))[[0, 1, 3, 2], ..., :channels]
    colour = np.broadcast_to(frames, (4, 48, 64, 3))
    expected = np.array([model.predict(*colour[n : n + 2]) for n in range(3)])
    torch.testing.assert_close(model.predict(form(frames[:-1]), form(frames[1:])), form(expected))


def test_a_grey_frame_needs_no_channels(model):
    frames = np.array(moving_frames(2))[..., :1]
    expected = model.predict(*frames)
    np.testing.assert_array_equal(model.predict(*frames[..., 0]), expected)
    torch.testing.assert_close(model.predict(*torch.from_numpy(frames[..., 0])), channels_first(expected))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.full((8, 8, 3), 255.0), "the second frame is float64 from 255 to 255"),
        (torch.full((3, 8, 8), -1.0), "float32 from -1 to -1"),
        (np.full((8, 8), np.nan), "from nan"),
        (np.zeros((8, 8), np.uint16), "is uint16; expected uint8, or floats"),
        (np.zeros((8, 9, 3), np.uint8), r"8x8, and then 1 frame\(s\) of 9x8"),
        (np.zeros((2, 8, 8, 3), np.uint8), "and then 2 frame"),
        (np.zeros((8, 8, 4), np.uint8), r"shape \(8, 8, 4\)"),
        (np.zeros((0, 8, 3), np.uint8), "is empty"),
        ("b.png", "is a str"),
        (None, "is a NoneType"),
    ],
)
def test_other_frames_are_refused(model, second, message):
    with pytest.raises(FlowtrainError, match=message):
        model.predict(np.zeros((8, 8, 3), np.uint8), second)
