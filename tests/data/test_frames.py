"""Frames are read as their camera or player shows them."""

import os
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from flowtrain import FlowtrainError, read_flow, write_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.io.footage import Images, Video
from flowtrain.data.io.images import read_frame
from tests.helpers import TINY, moving_frames, write_dataset, write_frame

FRAMES = moving_frames(30)


def only_pair(root):
    return open_dataset(DataConfig("folder", str(root)), "val").pairs[0]


def encode(path, frames, codec="mpeg4", times=None, audio_seconds=0, **settings):
    with path.open("wb") as file, av.open(file, "w", path.suffix[1:].replace("mkv", "matroska")) as container:
        stream = container.add_stream(codec, 10, {"qmax": "2"}, width=64, height=48, **settings)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for time, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else "gray16le")
            frame.pts, frame.time_base = time, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_seconds), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return path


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


@pytest.mark.parametrize("kind", ["images", "stack", "video"])
def test_footage_that_fades_in_has_one_scale(tmp_path, kind):
    shown = [FRAMES[0][..., 0] // dimmer for dimmer in (32, 16, 4, 1)]
    stored = [np.rint(frame * (4095 / 255)).astype(np.uint16) for frame in shown]
    if kind == "images":
        footage = Images([write_frame(tmp_path / f"{n}.png", frame) for n, frame in enumerate(stored)])
    elif kind == "stack":
        cv2.imwritemulti(str(tmp_path / "a.tif"), [np.dstack([frame] * 3) for frame in stored])
        footage = Video(tmp_path / "a.tif")
    else:
        footage = Video(encode(tmp_path / "a.mkv", stored, "ffv1", pix_fmt="gray16le"))
    np.testing.assert_allclose([first[..., 0] for first, _ in footage.pairs()], shown[:-1], atol=1)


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


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, -1, 0), lambda frame: np.rot90(frame, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), lambda frame: frame.swapaxes(0, 1)),
    ],
)
def test_a_video_is_turned_and_mirrored_as_its_matrix_says(tmp_path, matrix, shown):
    path = encode(tmp_path / "a.mp4", FRAMES[:2])
    plain, content = next(Video(path).pairs())[0], bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    np.testing.assert_array_equal(next(Video(path).pairs())[0], shown(plain))


def test_wide_pixels_are_shown_wide(tmp_path):
    path = encode(tmp_path / "a.mp4", FRAMES[:2], sample_aspect_ratio=Fraction(3, 2))
    assert next(Video(path).pairs())[0].shape == (48, 96, 3)


def test_a_stream_whose_size_changes_is_an_error(tmp_path):
    frames = [*FRAMES[:3], FRAMES[3][:24, :32]]
    (tmp_path / "a.mjpeg").write_bytes(b"".join(cv2.imencode(".jpg", one)[1].tobytes() for one in frames))
    with pytest.raises(FlowtrainError, match=r"a\.mjpeg, frame 3: is 32x24, expected 64x48"):
        list(Video(tmp_path / "a.mjpeg").pairs())


def test_a_name_that_is_not_utf_8_works(cli, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    assert cli("predict", encode(tmp_path / f"{name}.mp4", FRAMES[:2]))[0] == 0
    assert len(list(Video(tmp_path / "predicted" / f"{name}_colour.mp4").frames())) == 1
    (write_dataset(tmp_path / "d/a", "folder")).rename(tmp_path / "d" / name)
    write_dataset(tmp_path / "d/b", "folder", [1])
    assert cli("evaluate", "baseline=dis", "data=folder", "data.root=d", "pictures=worst")[0] == 0
    assert cli("train", *TINY, "train.steps=1", "data=folder", "data.root=d")[0] == 0


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize("oddity", [{"audio_seconds": 6}, {"times": [*range(20), *range(30, 80, 5)]}])
def test_a_whole_video_is_not_called_truncated(tmp_path, caplog, suffix, oddity):
    assert len(list(Video(encode(tmp_path / f"a{suffix}", FRAMES, **oddity)).frames())) == len(FRAMES)
    assert not caplog.text


def test_a_cut_video_is(tmp_path, caplog):
    path = encode(tmp_path / "a.mkv", FRAMES, "mjpeg", pix_fmt="yuvj420p")
    os.truncate(path, path.stat().st_size // 2)
    assert len(list(Video(path).frames())) < 20 and "may be truncated" in caplog.text


def test_an_npz_holds_flow_and_perhaps_a_mask(tmp_path):
    flow, valid = np.ones((2, 4, 6)), np.eye(4, 6) == 0
    np.savez(tmp_path / "a.npz", flow)
    np.savez(tmp_path / "b.npz", flow=flow, valid=valid, depth=valid)
    assert read_flow(tmp_path / "a.npz")[0].shape == (4, 6, 2)
    np.testing.assert_array_equal(read_flow(tmp_path / "b.npz")[1], valid)


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ("0.heic 1.heic", "predict d"),
        ("0.png 1.png 0.mat", "evaluate baseline=dis data=folder data.root=d"),
        ("0.png 1.png flow/0.exr", "check-data data=folder data.root=d"),
        ("0.png 1.png w.onnx", "predict d checkpoint=d/w.onnx"),
    ],
)
def test_a_kind_of_file_that_is_not_read_is_not_called_damaged_or_missing(cli, tmp_path, files, arguments):
    for path in (tmp_path / "d" / name for name in files.split()):
        path.parent.mkdir(exist_ok=True)
        write_frame(path, FRAMES[0]) if path.suffix == ".png" else path.write_bytes(
            b"\x08\x09 another format"
        )
    code, output, error = cli(*arguments.split())
    said = (output + error).replace("0 missing, 0 damaged", "")
    assert code == 2 and files.split()[-1][-4:] in said
    assert not any(word in said for word in ("damaged", "missing", "no such"))


def test_frames_that_cannot_fit_in_memory_are_refused_at_once(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("flowtrain.models.room._room_bytes", lambda: 2e9)
    path = write_frame(tmp_path / "a.png", np.zeros((4096, 4096), np.uint8))
    code, _, error = cli("predict", path, path, "device=cpu")
    assert code == 2 and "4096x4096 need about" in error and "2.0 GB is free" in error
