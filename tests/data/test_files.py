import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtrain import FlowtrainError, read_flow, write_flow
from flowtrain.data.io.images import read_frame
from tests.helpers import write_frame

RANDOM = np.random.default_rng(0)
FLOW = (RANDOM.integers(-6000, 6000, (5, 7, 2)) / 64).astype(np.float32)
VALID = RANDOM.random((5, 7)) < 0.6
FRAME = RANDOM.integers(256, size=(5, 7, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fichiers, été=1")


@pytest.mark.parametrize("name", ["a.flo", "a.png", "A.FLO", "a.pfm", "a.flo5", "a.NPY"])
def test_flow_and_mask_survive_a_round_trip(folder, name):
    write_flow(folder / name, FLOW, VALID)
    flow, valid = read_flow(str(folder / name))
    assert (flow.dtype, valid.dtype) == (np.float32, bool)
    np.testing.assert_array_equal(valid, VALID)
    np.testing.assert_array_equal(flow, FLOW * VALID[..., None])


def test_flo_files_agree_with_opencv(tmp_path):
    write_flow(tmp_path / "ours.flo", FLOW)
    cv2.writeOpticalFlow(str(tmp_path / "theirs.flo"), FLOW)
    assert (tmp_path / "ours.flo").read_bytes() == (tmp_path / "theirs.flo").read_bytes()


def test_kitti_stores_u_in_red_and_validity_in_blue(tmp_path):
    write_flow(tmp_path / "a.png", [[[1.0, -2.0]]])
    assert cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED).tolist() == [[[1, 32640, 32832]]]


def test_unknown_and_non_finite_vectors_are_not_valid(tmp_path):
    values = [1, 2, 1.67e9, 0, 0, np.nan, -np.inf, 0]
    (tmp_path / "a.flo").write_bytes(struct.pack("<4sii8f", b"PIEH", 4, 1, *values))
    flow, valid = read_flow(tmp_path / "a.flo")
    assert valid.tolist() == [[True, False, False, False]]
    assert flow.sum() == 3


@pytest.mark.parametrize(
    "name", ["cut.flo", "cut.png", "cut.pfm", "cut.flo5", "cut.npy", "cut.ppm", "cut.jpg"]
)
@given(share=st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_refused_by_name(folder, name, share):
    path = folder / name
    if is_frame := path.suffix in (".ppm", ".jpg"):
        write_frame(path, FRAME.repeat(9, 0).repeat(9, 1))
    else:
        write_flow(path, FLOW)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(FlowtrainError, match=f"{name}: .*expected"):
        (read_frame if is_frame else read_flow)(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.flo", struct.pack("<4sii", b"PIEH", 2**30, 2**30), "truncated"),
        ("a.flo", struct.pack("<4sii2f", b"PIEH", -1, -1, 0, 0), "positive size"),
        ("a.flo", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.flo", b"<html>Not found</html>", "PIEH"),
        ("a.png", cv2.imencode(".png", FRAME)[1].tobytes(), "16-bit"),
        ("a.txt", b"1", r"\.flo or \.png"),
    ],
    ids=["huge", "negative", "lfs", "html", "8-bit", "extension"],
)
def test_a_wrong_file_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FlowtrainError, match=f"{name}: .*{message}"):
        read_flow(tmp_path / name)


@pytest.mark.parametrize(
    ("flow", "valid", "message"),
    [(FLOW + 600, None, "512 px"), (FLOW[..., 0], None, "shape"), (FLOW, VALID.T, "mask")],
)
def test_flow_that_cannot_be_written_leaves_the_old_file(tmp_path, flow, valid, message):
    write_flow(tmp_path / "a.png", FLOW)
    with pytest.raises(FlowtrainError, match=message):
        write_flow(tmp_path / "a.png", flow, valid)
    np.testing.assert_array_equal(read_flow(tmp_path / "a.png")[0], FLOW)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (FRAME[..., ::-1], FRAME),
        (np.dstack([FRAME[..., ::-1], FRAME[..., 0]]), FRAME),
        (FRAME[..., ::-1].astype(np.uint16) * 257, FRAME),
        (FRAME[..., 0], FRAME[..., [0, 0, 0]]),
    ],
    ids=["colour", "alpha", "16-bit", "grey"],
)
def test_every_kind_of_frame_becomes_rgb(folder, stored, expected):
    (folder / "frame.png").write_bytes(cv2.imencode(".png", stored)[1].tobytes())
    np.testing.assert_array_equal(read_frame(folder / "frame.png"), expected)
