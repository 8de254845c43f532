"""A video's frames are read as a player shows them."""

import os
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from flowtrain import FlowtrainError
from flowtrain.data.io.sequences import ImageSequence, Video
from tests.helpers import TINY, moving_frames, write_dataset, write_frame

FRAMES = moving_frames(30)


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


@pytest.mark.parametrize("kind", ["images", "stack", "video"])
def test_a_sequence_that_fades_in_has_one_scale(tmp_path, kind):
    shown = [FRAMES[0][..., 0] // dimmer for dimmer in (32, 16, 4, 1)]
    stored = [np.rint(frame * (4095 / 255)).astype(np.uint16) for frame in shown]
    if kind == "images":
        sequence = ImageSequence(
            [write_frame(tmp_path / f"{n}.png", frame) for n, frame in enumerate(stored)]
        )
    elif kind == "stack":
        cv2.imwritemulti(str(tmp_path / "a.tif"), [np.dstack([frame] * 3) for frame in stored])
        sequence = Video(tmp_path / "a.tif")
    else:
        sequence = Video(encode(tmp_path / "a.mkv", stored, "ffv1", pix_fmt="gray16le"))
    np.testing.assert_allclose([first[..., 0] for first, _ in sequence.pairs()], shown[:-1], atol=1)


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


def test_a_cut_video_is_called_truncated(tmp_path, caplog):
    path = encode(tmp_path / "a.mkv", FRAMES, "mjpeg", pix_fmt="yuvj420p")
    os.truncate(path, path.stat().st_size // 2)
    assert len(list(Video(path).frames())) < 20 and "may be truncated" in caplog.text
