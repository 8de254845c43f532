import os
import tracemalloc
import weakref
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from flowtrain import load_model, read_flow
from flowtrain.data.io.sequences import Video
from flowtrain.evaluation.prediction import OutputConfig, Prediction
from tests.helpers import CHECKPOINT, moving_frames, write_frame


@pytest.fixture
def predict(cli):
    return lambda *arguments: cli("predict", *arguments, f"checkpoint={CHECKPOINT}", "device=cpu")


def expected_flow(first, second):
    return load_model(CHECKPOINT).predict(first[..., ::-1], second[..., ::-1])


def write_video(path, frames):
    """Without loss."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), 12, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


@pytest.mark.parametrize("size", [(1, 1), (5, 131), (47, 65)])
def test_two_images_keep_their_order(predict, tmp_path, size):
    first, second = moving_frames(2, size)
    paths = write_frame(tmp_path / "z=é, 1.PNG", first).name, write_frame(tmp_path / "a.bmp", second).name
    assert predict(*paths, "output=out/a b.npy")[0] == 0
    np.testing.assert_array_equal(read_flow("out/a b.npy")[0], expected_flow(first, second))
    assert cv2.imread("out/a b_colour.png").shape == (*size, 3)


@pytest.mark.parametrize(
    "given", [["clip"], ["input=clip"], ["."], ["clip/f10.png", "clip/f8.png", "clip/f9.png"]]
)
def test_frames_go_in_their_numbers_order(predict, tmp_path, given):
    frames = moving_frames(3)
    for number, frame in zip((8, 9, 10), frames, strict=True):
        write_frame(tmp_path / "clip" / f"f{number}.png", frame)
    for litter in (".DS_Store", "._f8.png", "notes.txt"):
        (tmp_path / "clip" / litter).write_text("litter")
    assert predict(*given, "format=pfm", "pictures=none")[0] == 0
    assert sorted(path.name for path in Path("predicted").iterdir()) == ["f8.pfm", "f9.pfm"]
    np.testing.assert_array_equal(read_flow("predicted/f9.pfm")[0], expected_flow(*frames[1:]))


def test_a_video_gives_flow_files_and_a_video(predict, tmp_path):
    frames = moving_frames(4)
    write_video(tmp_path / "a.avi", frames).rename(tmp_path / "take:1 100%d é.AVI")
    assert predict("take:1 100%d é.AVI")[0] == 0
    np.testing.assert_array_equal(read_flow("predicted/000002.flo")[0], expected_flow(*frames[2:]))
    video = Video(Path("predicted/take:1 100%d é_colour.mp4"))
    assert (len(list(video.frames())), video.frames_per_second) == (3, 12)


def test_frames_of_odd_size_make_a_video(predict, tmp_path):
    for number, frame in enumerate(moving_frames(3, (33, 47))):
        write_frame(tmp_path / "clip" / f"{number}.png", frame)
    assert predict("clip", "pictures=video", "format=none")[0] == 0
    [path] = Path("predicted").iterdir()
    assert [frame.shape for frame in Video(path).frames()] == [(34, 48, 3)] * 2


def test_memory_does_not_grow_with_a_videos_length(tmp_path, monkeypatch):
    sequence = Video(write_video(tmp_path / "a.avi", moving_frames(81, (96, 128))))
    prediction = Prediction(sequence, OutputConfig(str(tmp_path / "flow")))
    flows, held = [], []

    def write(path, flow):
        flows.append(weakref.ref(flow))
        held.append(sum(one() is not None for one in flows))

    monkeypatch.setattr("flowtrain.evaluation.prediction.write_flow", write)
    tracemalloc.start()  # sees the frames, but not the flows, which torch allocates
    try:
        prediction.run(lambda first, _: torch.from_numpy(first[..., :2]).float(), lambda: None)
        peak_frames = tracemalloc.get_traced_memory()[1] / (96 * 128 * 3)
    finally:
        tracemalloc.stop()
    assert (len(held), peak_frames < 25, max(held) < 15) == (80, True, True), (peak_frames, held)


def test_a_truncated_video_is_named(predict, tmp_path):
    path = write_video(tmp_path / "a.avi", moving_frames(20))
    os.truncate(path, path.stat().st_size // 2)
    assert "a.avi: only" in predict("a.avi")[2]
    os.truncate(path, 100)
    assert predict("a.avi")[::2] == (
        2,
        "error: a.avi: truncated, or not a video that FFmpeg decodes\n",
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "two images"),
        ("a.png", "a.png: is one image"),
        ("a.png absent.png", "absent.png: no such file"),
        ("a.png small.png", "small.png: is 8x8, expected 64x48"),
        ("a.png b.png output=. format=png overwrite=true", "a.png: is an input"),
        ("a.png b.png output=kept.flo", "kept.flo: exists"),
        ("a.png b.png output=kept.flo/flow", "cannot be written"),
        ("a.png b.png small.png output=one.flo", "a file takes one pair"),
        ("a.png b.png formt=npy", "did you mean format"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(predict, tmp_path, arguments, message):
    for name, size in (("a.png", (48, 64)), ("b.png", (48, 64)), ("small.png", (8, 8))):
        write_frame(tmp_path / name, moving_frames(1, size)[0])
    (tmp_path / "kept.flo").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    code, _, error = predict(*arguments.split())
    assert (code, message in error) == (2, True), error
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_two_series_in_one_folder_are_not_paired_with_each_other(predict, tmp_path):
    for name in ("1.png", "1_mask.png", "2.png", "2_mask.png"):
        write_frame(tmp_path / "clip" / name, moving_frames(1)[0])
    assert "series like 1 and 1_mask" in predict("clip")[2]


def test_a_cut_does_not_pale_the_pictures_after_it(tmp_path):
    speeds = iter([4, 4, 80, 2])
    sequence = Video(write_video(tmp_path / "clip.avi", moving_frames(5)))
    Prediction(sequence, OutputConfig(str(tmp_path), "none", "png")).run(
        lambda first, _: torch.tensor([next(speeds), 0.0]).expand(*first.shape[:2], 2), lambda: None
    )
    blues = [cv2.imread(f"{tmp_path}/00000{pair}_colour.png")[0, 0, 0] for pair in range(4)]
    assert blues == [0, 0, 0, 128]  # full red, then half of the scale of 4


def test_frames_too_large_for_the_memory_get_a_message(predict, tmp_path, monkeypatch):
    monkeypatch.setattr("flowtrain.cli.predict.SequencePredictor", lambda _: lambda *_: bytearray(2**60))
    code, _, error = predict(write_video(tmp_path / "clip.avi", moving_frames(2)))
    assert (code, error.startswith("error: the machine ran out of memory; the network takes")) == (2, True)


def test_frames_that_cannot_fit_in_memory_are_refused_at_once(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=0))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=2e9))
    path = write_frame(tmp_path / "a.png", np.zeros((4096, 4096), np.uint8))
    code, _, error = cli("predict", path, path, "device=cpu")
    assert code == 2 and "4096x4096 need about" in error and "2.0 GB is free" in error
