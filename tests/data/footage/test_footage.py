"""Which pairs data=frames gives, and which it holds out or skips."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtrain import FlowtrainError, Footage
from flowtrain.data.footage.dataset import _in_split
from flowtrain.data.io.sequences import open_sequence, wanted_frames
from flowtrain.data.io.series import FrameChoice
from tests.helpers import moving_frames, write_frame, write_video

FRAMES = moving_frames(24)
OTHER = moving_frames(12, seed=1)


def write_frames(folder, frames, names=None):
    for name, frame in zip(names or range(len(frames)), frames, strict=False):
        write_frame(folder / f"{name}.png", frame[..., ::-1])
    return folder


def items(footage):
    return [footage[index] for index in range(len(footage))]


def numbers(footage, frames):
    """For each item, which of the frames are nearest to its two."""
    return [
        tuple(int(np.argmin([cv2.norm(one, frame) for frame in frames])) for one in item[:2])
        for item in items(footage)
    ]


@pytest.mark.parametrize("keys", [(0, None, 1), (2, 11, 3)])
@pytest.mark.parametrize("kind", ["folder", "video", "stack"])
def test_the_pairs_are_those_of_predict(tmp_path, kind, keys):
    if kind == "folder":
        names = [f"cam{camera}_{time}" for camera in (0, 1) for time in (*range(9), 11, 12, 13)]
        root = write_frames(tmp_path, FRAMES, names)
    elif kind == "video":
        root = write_video(tmp_path / "a.mp4", FRAMES)
    else:
        cv2.imwritemulti(str(root := tmp_path / "a.tif"), FRAMES)
    expected = list(open_sequence([root], FrameChoice(), wanted_frames(*keys)).pairs())
    found = items(Footage(root, start=keys[0], stop=keys[1], stride=keys[2]))
    np.testing.assert_array_equal([item[:2] for item in found], expected)
    assert {item[2] for item in found} == {None}


def test_a_folder_gives_its_videos_and_scenes_but_no_flow_or_result(tmp_path, caplog):
    write_video(tmp_path / "a.MP4", FRAMES[:3])
    write_video(tmp_path / "a_colour.mp4", OTHER)
    write_frame(tmp_path / "poster.png", OTHER[0])
    write_frame(tmp_path / "setup.png", OTHER[5])
    (tmp_path / "b.mp4").symlink_to("a.MP4")
    (tmp_path / "damaged.mov").write_bytes(b"no video")
    write_frames(tmp_path / "scenes" / "flow_chamber", FRAMES[10:13])
    (tmp_path / "scenes" / "loop").symlink_to(tmp_path)
    for name in ("flow_occ", "occlusions", "masks", ".cache"):
        write_frames(tmp_path / name, OTHER)
    assert numbers(Footage(tmp_path), FRAMES) == [(0, 1), (1, 2), (10, 11), (11, 12)]
    assert "damaged.mov: truncated" in caplog.text and "masks: is named for" in caplog.text


def test_a_folder_of_16_bit_stacks_is_read(tmp_path):
    for name, frames in (("a", FRAMES[:3]), ("b", FRAMES[5:7])):
        cv2.imwritemulti(str(tmp_path / f"{name}.tif"), [f[..., ::-1].astype(np.uint16) * 16 for f in frames])
    write_frame(tmp_path / "MAX_a.tif", OTHER[0])
    assert numbers(Footage(tmp_path), FRAMES) == [(0, 1), (1, 2), (5, 6)]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.floats(0.01, 0.5))
def test_no_frame_is_both_trained_on_and_held_out(counts, held_out):
    clips = np.repeat(range(len(counts)), counts)
    train, val = (np.flatnonzero(_in_split(clips, split, held_out)) for split in ("train", "val"))
    if len(clips) < 10:
        assert len(train) == len(val) == len(clips)
        return
    assert len(val) == max(1, round(held_out * len(clips))) and len(train)
    frames = [{(clips[pair], pair + end) for pair in pairs for end in (0, 1)} for pairs in (train, val)]
    assert frames[0].isdisjoint(frames[1])


@pytest.mark.parametrize("is_lossy", [False, True])
def test_a_cut_and_a_repeated_frame_give_way_to_motion(tmp_path, caplog, is_lossy):
    shown = [*FRAMES[:3], FRAMES[2], *FRAMES[3:5], *OTHER[:4]]
    root = write_video(tmp_path / "a.mp4", shown, "libx264") if is_lossy else write_frames(tmp_path, shown)
    found = numbers(Footage(root), FRAMES[:5] + OTHER[:4])
    assert set(found) == {(n, n + 1) for n in range(8) if n != 4}
    assert found == numbers(Footage(root), FRAMES[:5] + OTHER[:4])
    assert "is a repeated frame" in caplog.text and "is a scene cut" in caplog.text
    assert (4, 5) in numbers(Footage(root, skip_cuts=False), FRAMES[:5] + OTHER[:4])


def test_slow_motion_and_one_small_object_are_motion(tmp_path, caplog):
    slow = [cv2.warpAffine(FRAMES[0], np.float32([[1, 0, n / 10], [0, 1, 0]]), (60, 48)) for n in range(4)]
    ball = [cv2.circle(FRAMES[0].copy(), (20 + 2 * n, 20), 3, (255, 255, 255), -1) for n in range(4)]
    for name, frames in (("slow", slow), ("ball", ball)):
        assert numbers(Footage(write_frames(tmp_path / name, frames)), frames) == [(0, 1), (1, 2), (2, 3)]
    assert "are skipped" not in caplog.text


def test_no_real_pair_is_taken_for_a_cut(samples, caplog):
    for folder, count in (("KITTI2012", 3), ("KITTI2015", 1), ("Sintel/training", 5)):
        assert len(items(Footage(samples / folder))) == count
    assert "skipped" not in caplog.text


def test_every_item_of_mostly_still_footage_finds_its_one_motion(tmp_path):
    video = write_video(
        tmp_path / "a.mkv",
        [FRAMES[0]] * 150 + [FRAMES[1]] * 150,
        "mpeg4",
        {"g": "1", "qmin": "2", "qmax": "2"},
    )
    footage = Footage(video)
    assert all(not np.array_equal(*footage[index][:2]) for index in range(0, len(footage), 7))


def test_a_damaged_frame_is_named_once_and_skipped(tmp_path, caplog):
    (write_frames(tmp_path, FRAMES[:5]) / "2.png").write_bytes(b"\x89PNG")
    assert set(numbers(Footage(tmp_path), FRAMES)) == {(0, 1), (3, 4)}
    assert caplog.text.count("2.png: truncated") == 1


@pytest.mark.parametrize(
    ("frames", "keys", "cause"),
    [
        (FRAMES[:1], {}, "holds no two frames"),
        ([FRAMES[0]] * 3, {}, "1.png: is a repeated frame, and none of 2 pairs can be used"),
        ([FRAMES[0], OTHER[0]], {}, "is a scene cut.*data.skip_cuts=false"),
        (FRAMES[:3], {"stride": 0}, "data.stride"),
        (FRAMES[:3], {"held_out": "10%"}, "data.held_out"),
    ],
)
def test_footage_that_cannot_be_trained_on_is_refused(tmp_path, frames, keys, cause):
    with pytest.raises(FlowtrainError, match=cause):
        Footage(write_frames(tmp_path, frames), **keys)[0]


def test_a_window_is_shrunk_without_aliasing_and_alike_in_both_frames(tmp_path):
    stripes = np.tile(np.uint8([0, 60]), 128)[None, :, None]
    first = moving_frames(1, (192, 256))[0] // 2 + stripes
    second = first.copy()
    second[:8, :8] = 255
    footage = Footage(write_frames(tmp_path, [first, second]), crop=[24, 32])
    windows = [footage[0] for _ in range(30)]
    assert {one.shape for one, *_ in windows} == {(24, 32, 3)}
    assert all(np.array_equal(one[9:], other[9:]) for one, other, _ in windows)
    stripiness = [abs(one[:, ::2].mean() - one[:, 1::2].mean()) for one, *_ in windows]
    assert np.median(stripiness) < 15
    assert Footage(tmp_path, max_pixels=96 * 128)[0][0].shape == (96, 128, 3)
