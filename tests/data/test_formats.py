"""Files as other tools write them, and files that lie."""

import io
import struct
import tracemalloc
import zlib

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from flowtrain import FlowtrainError, read_flow, write_flow
from flowtrain.data.io.flow_files import FLOW_SUFFIXES
from flowtrain.data.io.images import read_frame
from tests.helpers import moving_frames, write_frame

FLOW = np.arange(3 * 4 * 2, dtype=np.float32).reshape(3, 4, 2) - 7
FRAME = moving_frames(1, (16, 24))[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
@given(steps=arrays(np.int16, st.tuples(st.integers(1, 5), st.integers(1, 5), st.just(3))))
def test_any_size_survives_a_round_trip(folder, suffix, steps):
    flow, valid = steps[..., :2] / 64, steps[..., 2] % 3 > 0
    write_flow(folder / f"a{suffix}", flow, valid)
    np.testing.assert_equal(read_flow(folder / f"a{suffix}"), (flow * valid[..., None], valid))


@pytest.mark.parametrize(
    "name", [*(f"flow{end}" for end in FLOW_SUFFIXES), "a.ppm", "a.jpg", "a.png", "a.bmp"]
)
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


@pytest.mark.parametrize(
    ("header", "kind"),
    [(b"PF\n4 3\n-1.0\n", "<f4"), (b"PF\n4 3\n1.000000\n", ">f4"), (b"PF\r\n4 3\r\n-1\r\n", "<f4")],
)
def test_pfm_rows_run_upward_in_either_byte_order(tmp_path, header, kind):
    (tmp_path / "a.pfm").write_bytes(
        header + np.dstack([FLOW, np.zeros((3, 4))])[::-1].astype(kind).tobytes()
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


def test_a_photograph_is_turned_as_viewers_show_it(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6  # a quarter turn clockwise
    Image.fromarray(FRAME).save(tmp_path / "turned.JPG", exif=tags)
    Image.fromarray(FRAME).save(tmp_path / "plain.jpeg")
    turned = np.rot90(read_frame(tmp_path / "plain.jpeg"), -1)
    np.testing.assert_array_equal(read_frame(tmp_path / "turned.JPG"), turned)


@pytest.mark.parametrize("mode", ["P", "LA", "1"])
def test_palettes_and_grey_with_alpha(tmp_path, mode):
    (image := Image.fromarray(FRAME).convert(mode)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_frame(tmp_path / "a.png"), image.convert("RGB"))


def test_a_cameras_twelve_bits_fill_the_range(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5\n# camera\n3 1\n4095\n" + struct.pack(">3H", 0, 2048, 4095))
    assert read_frame(tmp_path / "a.pgm")[0, :, 0].tolist() == [0, 128, 255]
