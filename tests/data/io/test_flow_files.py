"""Flow survives writing and reading, and agrees with other tools' files."""

import struct

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flowtrain import FlowtrainError, read_flow, write_flow
from flowtrain.data.io.flow_files import FLOW_SUFFIXES

RANDOM = np.random.default_rng(0)
FLOW = (RANDOM.integers(-2000, 2000, (5, 7, 2)) / 64).astype(np.float32)
VALID = RANDOM.random((5, 7)) < 0.6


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
    ("flow", "valid", "message"),
    [(FLOW + 600, None, "512 px"), (FLOW[..., 0], None, "shape"), (FLOW, VALID.T, "mask")],
)
def test_flow_that_cannot_be_written_leaves_the_old_file(tmp_path, flow, valid, message):
    write_flow(tmp_path / "a.png", FLOW)
    with pytest.raises(FlowtrainError, match=message):
        write_flow(tmp_path / "a.png", flow, valid)
    np.testing.assert_array_equal(read_flow(tmp_path / "a.png")[0], FLOW)


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
@given(steps=arrays(np.int16, st.tuples(st.integers(1, 5), st.integers(1, 5), st.just(3))))
def test_any_size_survives_a_round_trip(folder, suffix, steps):
    flow, valid = steps[..., :2] / 64, steps[..., 2] % 3 > 0
    write_flow(folder / f"a{suffix}", flow, valid)
    np.testing.assert_equal(read_flow(folder / f"a{suffix}"), (flow * valid[..., None], valid))


@pytest.mark.parametrize(
    ("header", "kind"),
    [(b"PF\n7 5\n-1.0\n", "<f4"), (b"PF\n7 5\n1.000000\n", ">f4"), (b"PF\r\n7 5\r\n-1\r\n", "<f4")],
)
def test_pfm_rows_run_upward_in_either_byte_order(tmp_path, header, kind):
    (tmp_path / "a.pfm").write_bytes(
        header + np.dstack([FLOW, np.zeros((5, 7))])[::-1].astype(kind).tobytes()
    )
    np.testing.assert_array_equal(read_flow(tmp_path / "a.pfm")[0], FLOW)


def test_other_readers_open_what_we_write(tmp_path):
    for suffix in (".pfm", ".flo5", ".npy"):
        write_flow(tmp_path / f"a{suffix}", FLOW)
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "a.pfm"), -1)[..., :0:-1], FLOW)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), FLOW)
    with h5py.File(tmp_path / "a.flo5") as file:
        np.testing.assert_array_equal(file["flow"], FLOW)


@pytest.mark.parametrize(
    "stored",
    [FLOW.astype(">f8"), FLOW.astype("f2"), np.asfortranarray(FLOW), FLOW.transpose(2, 0, 1)[None]],
    ids=["big-endian", "half", "fortran", "torch"],
)
def test_arrays_as_people_save_them(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    with h5py.File(tmp_path / "a.flo5", "w") as file:
        file["flow"] = stored
    for name in ("a.npy", "a.flo5"):
        np.testing.assert_array_equal(read_flow(tmp_path / name)[0], FLOW)


def test_an_npz_holds_flow_and_perhaps_a_mask(tmp_path):
    flow, valid = np.ones((2, 4, 6)), np.eye(4, 6) == 0
    np.savez(tmp_path / "a.npz", flow)
    np.savez(tmp_path / "b.npz", flow=flow, valid=valid, depth=valid)
    assert read_flow(tmp_path / "a.npz")[0].shape == (4, 6, 2)
    np.testing.assert_array_equal(read_flow(tmp_path / "b.npz")[1], valid)
