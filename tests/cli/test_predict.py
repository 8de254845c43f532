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
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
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


@pytest.mark.parametrize(("source", "names"), [("clip.avi", ["000001", "000003"]), ("clip", ["f11", "f13"])])
def test_a_range_with_a_stride_pairs_only_those_frames(predict, tmp_path, source, names):
    frames = moving_frames(8)
    write_video(tmp_path / "clip.avi", frames)
    for number, frame in enumerate(frames, 10):
        write_frame(tmp_path / "clip" / f"f{number}.png", frame)
    assert predict(source, "start=1", "stop=7", "stride=2", "pictures=none")[0] == 0
    assert sorted(path.stem for path in Path("predicted").iterdir()) == names
    np.testing.assert_array_equal(
        read_flow(f"predicted/{names[1]}.flo")[0], expected_flow(frames[3], frames[5])
    )
    code, _, error = predict(source, "start=7", "output=none")
    assert (code, "start=7" in error) == (2, True), error


@pytest.mark.parametrize(
    ("second", "left"), [("stride=2", "000001.flo"), ("stop=3", "000002.flo"), ("format=npy", "000000.flo")]
)
def test_a_rerun_warns_of_the_files_that_it_leaves(predict, tmp_path, second, left):
    write_video(tmp_path / "a.avi", moving_frames(5))
    assert [predict("a.avi", "overwrite=true")[2] for _ in range(2)] == ["", ""]
    assert (
        f"left beside the new ones, such as predicted/{left}" in predict("a.avi", second, "overwrite=true")[2]
    )


def test_a_stride_does_not_reach_across_a_gap(predict, tmp_path):
    for number in (1, 2, 3, 4, 20, 21, 22):
        write_frame(tmp_path / "clip" / f"{number}.png", moving_frames(1)[0])
    assert predict("clip", "stride=2", "pictures=none")[0] == 0
    assert sorted(path.stem for path in Path("predicted").iterdir()) == ["1", "20"]


def test_backward_flow_and_the_mask_are_named_after_the_first_frame(predict, tmp_path):
    frames = moving_frames(3)
    for number, frame in enumerate(frames):
        write_frame(tmp_path / "clip" / f"{number}.png", frame)
    for _ in range(2):  # The second time, the first results lie among the frames.
        assert predict("clip", "backward=true", "occlusion=true", "output=clip", "overwrite=true")[0] == 0
    endings = [".flo", ".png", "_backward.flo", "_backward_colour.png", "_colour.png", "_occlusion.png"]
    expected = [f"{number}{ending}" for number in (0, 1) for ending in endings]
    assert sorted(path.name for path in Path("clip").iterdir()) == [*expected, "2.png"]
    np.testing.assert_array_equal(read_flow("clip/1.flo")[0], expected_flow(frames[1], frames[2]))
    np.testing.assert_array_equal(read_flow("clip/1_backward.flo")[0], expected_flow(frames[2], frames[1]))
    pairs = open_dataset(DataConfig("folder", "clip"), "train").stored.files
    assert [(pair.second.name, pair.flow.name) for pair in pairs] == [("1.png", "0.flo"), ("2.png", "1.flo")]


def test_the_mask_is_white_where_a_pixel_is_hidden_or_leaves(tmp_path):
    """The frame pans 2 px to the right, behind a still bar in columns 20 to 29."""
    forward = torch.tensor([2.0, 0]).repeat(48, 64, 1)
    forward[:, 20:30] = 0
    flows = iter([forward, -forward])
    config = OutputConfig(output=str(tmp_path), format="none", pictures="none", occlusion=True)
    Prediction(Video(write_video(tmp_path / "a.avi", moving_frames(2))), config).run(
        lambda *_: next(flows), int
    )
    expected = np.zeros((48, 64), np.uint8)
    expected[:, [18, 19, 62, 63]] = 255
    np.testing.assert_array_equal(
        cv2.imread(f"{tmp_path}/000000_occlusion.png", cv2.IMREAD_UNCHANGED), expected
    )


@pytest.mark.parametrize("scale", [0.5, 0.37, 1.5])
def test_with_a_scale_the_flow_is_still_in_the_input_s_pixels(cli, tmp_path, scale):
    scene = cv2.resize(np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8), (200, 150))
    paths = write_frame(tmp_path / "a.png", scene[4:, :-9]), write_frame(tmp_path / "b.png", scene[:-4, 9:])
    assert cli("predict", *paths, f"scale={scale}", "output=a.flo", "device=cpu")[0] == 0
    flow = read_flow("a.flo")[0]
    assert flow.shape == (146, 191, 2)
    np.testing.assert_allclose(np.median(flow, (0, 1)), [-9, 4], atol=0.15)


def test_a_video_shows_each_frame_beside_its_flow(predict, tmp_path):
    frames = [np.full((48, 64, 3), 40 * number, np.uint8) for number in range(5)]
    write_video(tmp_path / "a.avi", frames)
    assert predict("a.avi", "with_frame=true", "backward=true", "stride=2", "format=none")[0] == 0
    for name, levels in (("a_colour", [0, 80]), ("a_backward_colour", [80, 160])):
        video = Video(Path(f"predicted/{name}.mp4"))
        pictures = np.array(list(video.frames()))
        assert (pictures.shape, video.frames_per_second) == ((2, 48, 128, 3), 6)
        np.testing.assert_allclose(pictures[:, :, :56].mean((1, 2, 3)), levels, atol=3)


def test_frames_of_odd_size_make_a_video(predict, tmp_path):
    for number, frame in enumerate(moving_frames(3, (33, 47))):
        write_frame(tmp_path / "clip" / f"{number}.png", frame)
    assert predict("clip", "pictures=video", "format=none")[0] == 0
    [path] = Path("predicted").iterdir()
    assert [frame.shape for frame in Video(path).frames()] == [(34, 48, 3)] * 2


def test_memory_does_not_grow_with_a_videos_length(tmp_path, monkeypatch):
    sequence = Video(write_video(tmp_path / "a.avi", moving_frames(81, (96, 128))))
    prediction = Prediction(sequence, OutputConfig(output=str(tmp_path / "flow")))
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
        ("a.png b.png start=1", "start=1 leaves no pair of two images"),
        ("a.png b.png start=2 stop=3", "stop must be above 3"),
        ("a.png b.png stride=0", "stride must be from 1"),
        ("a.png b.png scale=0", "scale must be above 0"),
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
    Prediction(sequence, OutputConfig(output=str(tmp_path), format="none", pictures="png")).run(
        lambda first, _: torch.tensor([next(speeds), 0.0]).expand(*first.shape[:2], 2), lambda: None
    )
    blues = [cv2.imread(f"{tmp_path}/00000{pair}_colour.png")[0, 0, 0] for pair in range(4)]
    assert blues == [0, 0, 0, 128]  # full red, then half of the scale of 4


def test_frames_too_large_for_the_memory_get_a_message(predict, tmp_path, monkeypatch):
    monkeypatch.setattr("flowtrain.cli.predict.SequencePredictor", lambda *_: lambda *_: bytearray(2**60))
    code, _, error = predict(write_video(tmp_path / "clip.avi", moving_frames(2)))
    assert (code, error.startswith("error: the machine ran out of memory; the network takes")) == (2, True)


def test_frames_that_cannot_fit_in_memory_are_refused_at_once(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=0))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=2e9))
    path = write_frame(tmp_path / "a.png", np.zeros((4096, 4096), np.uint8))
    code, _, error = cli("predict", path, path, "device=cpu")
    assert code == 2 and "4096x4096 need about" in error and "2.0 GB is free" in error
