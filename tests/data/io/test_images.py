"""Images are read as their camera or a viewer shows them."""

import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from flowtrain import write_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from tests.helpers import moving_frames, read_frame, write_frame

FRAME = moving_frames(1, (16, 24))[0]
FRAMES = moving_frames(2)


def only_pair(root):
    return open_dataset(DataConfig("folder", str(root)), "val").pairs[0]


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
def test_every_kind_of_frame_becomes_rgb(tmp_path, stored, expected):
    (tmp_path / "frame.png").write_bytes(cv2.imencode(".png", stored)[1].tobytes())
    np.testing.assert_array_equal(read_frame(tmp_path / "frame.png"), expected)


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


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_16_bit_file_is_scaled_by_the_bits_that_it_holds(tmp_path, bits, suffix):
    dim = FRAMES[1] // 8  # alone, it would pass for fewer bits
    for number, frame in enumerate([FRAMES[0], dim]):
        stored = np.rint(frame * ((2**bits - 1) / 255)).astype(np.uint16)
        stored[5, 5], stored[:3, :9] = 65534, 65535  # a hot pixel, and a timestamp
        write_frame(tmp_path / f"{number}{suffix}", stored[..., ::-1])
    write_flow(tmp_path / "0.flo", np.zeros((48, 64, 2)))
    pair = only_pair(tmp_path)
    np.testing.assert_array_equal([pair.first[6:], pair.second[6:]], [FRAMES[0][6:], dim[6:]])


def test_a_thermal_camera_s_narrow_range_is_stretched(tmp_path):
    frame = read_frame(write_frame(tmp_path / "a.png", FRAMES[0][..., 0].astype(np.uint16) + 29000))
    assert frame.std() > 0.9 * FRAMES[0][..., 0].std()


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_alpha_is_dropped_and_not_applied(tmp_path, suffix):
    Image.fromarray(np.dstack([FRAMES[0], np.zeros((48, 64), np.uint8)])).save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read_frame(tmp_path / f"a{suffix}"), FRAMES[0])


@pytest.mark.parametrize("tag", range(2, 9))
@pytest.mark.parametrize(
    ("suffix", "flow_is_as_stored"), [(".jpg", True), (".jpg", False), (".tif", True), (".png", True)]
)
def test_flow_agrees_with_frames_that_are_turned_by_a_tag(tmp_path, tag, suffix, flow_is_as_stored):
    scene, (exif := Image.Exif())[274] = moving_frames(1, (60, 80))[0], tag
    for number, frame in enumerate([scene[5:53, 5:69], scene[3:51, 2:66]]):  # which moves by (3, 2)
        Image.fromarray(frame).save(tmp_path / f"{number}{suffix}", exif=exif, quality=95)
    u, v = [(-3, 2), (-3, -2), (3, -2), (2, 3), (-2, 3), (-2, -3), (2, -3)][tag - 2]
    with Image.open(tmp_path / f"0{suffix}") as image:
        shown = np.asarray(ImageOps.exif_transpose(image))
    write_flow(
        tmp_path / "0.flo",
        np.full((48, 64, 2), (3, 2)) if flow_is_as_stored else np.full((*shown.shape[:2], 2), (u, v)),
    )
    pair = only_pair(tmp_path)
    np.testing.assert_allclose(pair.first, shown, atol=3)
    np.testing.assert_array_equal(pair.flow, np.full((*shown.shape[:2], 2), (u, v)))
