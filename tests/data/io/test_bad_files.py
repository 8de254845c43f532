"""A damaged or wrong file gets an error that names it, and is never allocated as it claims."""

import io
import struct
import tracemalloc
import zlib

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowtrain import FlowtrainError, read_flow, write_flow
from flowtrain.data.io.flow_files import FLOW_SUFFIXES
from tests.helpers import moving_frames, read_frame, write_frame

FLOW = np.arange(3 * 4 * 2, dtype=np.float32).reshape(3, 4, 2) - 7
FRAME = moving_frames(1, (16, 24))[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


@pytest.mark.parametrize(
    "name", ["cut.flo", "cut.png", "cut.pfm", "cut.flo5", "cut.npy", "cut.ppm", "cut.jpg"]
)
@settings(max_examples=15)
@given(fraction=st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_refused_by_name(folder, name, fraction):
    path = folder / name
    if is_frame := path.suffix in (".ppm", ".jpg"):
        write_frame(path, FRAME.repeat(9, 0).repeat(9, 1))
    else:
        write_flow(path, FLOW)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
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
    "name", [*(f"flow{end}" for end in FLOW_SUFFIXES), "a.ppm", "a.jpg", "a.png", "a.bmp"]
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@settings(max_examples=25)
@given(changes=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4))
def test_changed_bytes_give_a_result_or_an_error_that_names_the_file(folder, name, changes):
    path, is_flow = folder / name, name.startswith("flow")
    write_flow(path, FLOW) if is_flow else write_frame(path, FRAME)
    content = bytearray(path.read_bytes())
    for place, value in changes:
        content[place % len(content)] = value
    path.write_bytes(content)
    try:
        result = read_flow(path)[0] if is_flow else read_frame(path)
    except FlowtrainError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert result.shape[2] == (2 if is_flow else 3)
        assert np.isfinite(result).all()


@pytest.mark.parametrize("stored", [FLOW.astype(object), FLOW[..., 0], FRAME, FLOW.astype(np.uint8)])
def test_an_array_that_is_not_flow_is_refused(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    with pytest.raises(FlowtrainError, match=r"a\.npy: expected signed numbers of shape"):
        read_flow(tmp_path / "a.npy")


def claiming(suffix, side):
    """A small file whose header claims a square of this side."""
    buffer = io.BytesIO()
    if suffix == ".npy":
        header = {"descr": "<f4", "fortran_order": False, "shape": (side, side, 2)}
        np.lib.format.write_array_header_1_0(buffer, header)
    elif suffix == ".flo5":
        with h5py.File(buffer, "w") as file:
            file.create_dataset("flow", (side, side, 2), "f4", chunks=True)
    elif suffix == ".png":
        png, chunk = (
            cv2.imencode(".png", FRAME)[1].tobytes(),
            struct.pack(">4sIIB4B", b"IHDR", side, side, 16, 2, 0, 0, 0),
        )
        return png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]
    elif suffix == ".jpg":
        jpeg = cv2.imencode(".jpg", FRAME)[1].tobytes()
        start = jpeg.index(b"\xff\xc0") + 5
        return jpeg[:start] + struct.pack(">HH", side, side) + jpeg[start + 4 :]
    texts = {".pfm": f"PF\n{side} {side}\n-1\n", ".ppm": f"P6 {side} {side} 255\n"}
    return buffer.getvalue() or texts[suffix].encode()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [10000, 30000])
@pytest.mark.parametrize("suffix", [".npy", ".flo5", ".pfm", ".png", ".ppm", ".jpg"])
def test_an_absurd_size_is_refused_before_it_is_allocated(tmp_path, suffix, side):
    (path := tmp_path / f"a{suffix}").write_bytes(claiming(suffix, side))
    tracemalloc.start()
    try:
        with pytest.raises(FlowtrainError, match=f"a{suffix}: (truncated: .*{side}|damaged or too large)"):
            (read_frame if suffix in (".ppm", ".jpg") else read_flow)(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_a_git_lfs_pointer_is_explained(tmp_path, suffix):
    (tmp_path / f"a{suffix}").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FlowtrainError, match=f"a{suffix}: .*git lfs pull"):
        read_flow(tmp_path / f"a{suffix}")
