import numpy as np
import pytest
import torch
from PIL import Image

from flowtrain.data.own.items import Item
from flowtrain.errors import FlowtrainError

RANDOM = np.random.default_rng(0)
FRAME = RANDOM.integers(256, size=(12, 16, 3), dtype=np.uint8)
FLOW = RANDOM.normal(size=(2, 12, 16)).astype(np.float32)
MASK = RANDOM.random((12, 16)) < 0.5
TENSOR = torch.from_numpy(FRAME).permute(2, 0, 1)


def convert(*values):
    item = Item.of(values)
    return item.sample("item", 255 if item.exceeds_one else 1)


@pytest.mark.parametrize(
    "frame",
    [
        Image.fromarray(FRAME),
        Image.fromarray(FRAME).convert("RGBA"),
        FRAME,
        FRAME[..., ::-1].copy()[..., ::-1],
        FRAME / 255,
        FRAME.astype(np.uint16) * 257,
        TENSOR,
        TENSOR.long(),
        TENSOR.float(),  # as RAFT's data sets return them
        (TENSOR / 255).half(),
        (TENSOR / 255).requires_grad_(),
    ],
)
def test_each_usual_form_of_a_frame_gives_the_same_pixels(frame):
    first = convert(frame, frame, FLOW).first
    assert first.dtype == np.uint8 and first.flags.c_contiguous and np.array_equal(first, FRAME)


@pytest.mark.parametrize(
    "grey",
    [
        FRAME[..., 0],
        TENSOR[:1],
        Image.fromarray(FRAME[..., 0]),
        Image.fromarray(FRAME[..., 0] * np.uint16(257)),
    ],
)
def test_a_grey_frame_becomes_rgb(grey):
    assert np.array_equal(convert(grey, grey, FLOW).second, FRAME[..., :1].repeat(3, axis=2))


@pytest.mark.parametrize("flow", [FLOW, FLOW.transpose(1, 2, 0), torch.from_numpy(FLOW).double()])
@pytest.mark.parametrize(
    "valid", [MASK, torch.from_numpy(MASK)[None].float(), Image.fromarray(MASK * np.uint8(255))]
)
def test_flow_is_zero_where_it_is_not_valid(flow, valid):
    sample = convert(FRAME, FRAME, flow, valid)
    assert np.array_equal(sample.valid, MASK) and np.array_equal(
        sample.flow, (FLOW * MASK).transpose(1, 2, 0)
    )


def test_non_finite_and_huge_flow_is_not_valid_and_the_user_s_array_is_left_alone():
    flow = np.ascontiguousarray(FLOW.transpose(1, 2, 0))
    flow[0, :3, 0] = np.nan, np.inf, 1e10
    sample = convert(FRAME, FRAME, flow, None)
    assert np.argwhere(~sample.valid).tolist() == [[0, 0], [0, 1], [0, 2]] and not sample.flow[0, :3].any()
    assert np.isnan(flow[0, 0, 0])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((FRAME, FRAME), "not 2 values"),
        ((FRAME, FRAME, None), "its flow is None"),
        (("a.png", FRAME, FLOW), "the first frame is a str"),
        ((TENSOR / 127.5 - 1, TENSOR, FLOW), "the first frame is float32 from -1 to 1"),
        ((TENSOR, TENSOR / 50, FLOW), "the second frame is float32 from 0 to 5.1, so it is unclear"),
        ((TENSOR.float(), TENSOR / 255, FLOW), "the second frame is float32 from 0 to 1"),
        ((TENSOR * torch.nan, TENSOR, FLOW), "from nan to nan"),
        ((TENSOR[None], TENSOR, FLOW), "has the shape (1, 3, 12, 16)"),
        ((np.zeros((3, 9, 3)), FRAME, FLOW), "has the shape (3, 9, 3)"),
        ((FRAME, FRAME[1:], FLOW), "the second frame is 11x16, and the first frame is 12x16"),
        ((FRAME, FRAME, FLOW.transpose(0, 2, 1)), "the flow is 16x12"),
        ((FRAME, FRAME, TENSOR.float()), "the flow has the shape (3, 12, 16)"),
        ((FRAME, FRAME, np.abs(FLOW).astype(np.uint16)), "the flow is uint16"),
        ((FRAME, FRAME, FLOW, MASK * 0.5), "valid holds other values"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_by_its_cause(values, cause):
    with pytest.raises(FlowtrainError) as caught:
        convert(*values)
    assert cause in str(caught.value)
