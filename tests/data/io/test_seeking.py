"""Any frames of a video can be read alone, and are those that decoding it from the start gives."""

import av
import numpy as np
import pytest

from flowtrain import FlowtrainError
from flowtrain.data.io import seeking
from flowtrain.data.io.seeking import SeekableVideo
from flowtrain.data.io.sequences import Video
from tests.helpers import moving_frames, write_video

FRAMES = moving_frames(40)
OPEN_GOP = {"x264-params": "keyint=8:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"g": "8"}),
        ("a.mp4", "libx264", OPEN_GOP),
        ("a.mp4", "libx264", {"x264-params": "keyint=8:intra-refresh=1"}),
        ("a.mkv", "libx264", OPEN_GOP),
        ("a.ts", "libx264", OPEN_GOP),
        ("a.h264", "libx264", {"g": "8"}),
        ("a.avi", "libx264", {"g": "8"}),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.webm", "libvpx-vp9", {"g": "8", "deadline": "realtime"}),
    ],
)
def test_a_frame_has_the_same_number_as_in_predict(tmp_path, name, codec, options):
    path = write_video(tmp_path / name, FRAMES, codec, options)
    video, in_order = SeekableVideo(path), list(Video(path).frames())
    assert video.count == len(in_order) == len(FRAMES)
    for first, second in [(38, 39), (0, 1), (7, 8), (8, 9), (14, 15), (15, 18), (22, 23), (24, 39)]:
        np.testing.assert_array_equal(video.read([first, second]), [in_order[first], in_order[second]])


def test_the_hidden_start_of_a_trimmed_video_is_not_counted(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", FRAMES, "libx264", {"g": "8"})
    with av.open(whole) as source, av.open(tmp_path / "a.mp4", "w") as trimmed:
        stream = trimmed.add_stream_from_template(source.streams.video[0])
        for packet in (one for one in source.demux() if one.size):
            early = 3 * packet.duration
            packet.pts, packet.dts, packet.stream = packet.pts - early, packet.dts - early, stream
            trimmed.mux(packet)
    video, in_order = SeekableVideo(tmp_path / "a.mp4"), list(Video(tmp_path / "a.mp4").frames())
    assert video.count == len(in_order) == len(FRAMES) - 3
    for first in (0, 4, 5, 35):
        np.testing.assert_array_equal(video.read([first, first + 1]), in_order[first : first + 2])


def test_only_the_frames_since_the_last_key_frame_are_decoded(tmp_path, monkeypatch):
    video, decoded = SeekableVideo(write_video(tmp_path / "a.mp4", FRAMES, "libx264", {"g": "8"})), []
    decode = seeking._decode_from
    monkeypatch.setattr(seeking, "_decode_from", lambda *a: (decoded.append(1) or f for f in decode(*a)))
    video.read([34, 35])
    assert 2 <= len(decoded) <= 9


def test_a_frame_that_is_gone_is_named(tmp_path):
    path = write_video(tmp_path / "a.mkv", FRAMES)
    video = SeekableVideo(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(FlowtrainError, match=r"a\.mkv, frame 39: cannot be decoded"):
        video.read([38, 39])
