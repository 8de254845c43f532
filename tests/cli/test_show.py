from pathlib import Path

import numpy as np
import pytest

from flowtrain import write_flow
from flowtrain.data.io.flow_files import FLOW_SUFFIXES
from flowtrain.data.io.sequences import Video
from flowtrain.evaluation.arrows import arrows_of
from tests.helpers import CHECKPOINT, moving_frames, read_frame, write_frame

RIGHTWARD = np.broadcast_to(np.float32([4, 0]), (20, 30, 2))


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_every_format_is_drawn_with_unknown_flow_in_black(cli, suffix):
    valid = np.arange(600).reshape(20, 30) >= 30
    write_flow(f"a{suffix}", RIGHTWARD, valid)
    assert cli("show", f"a{suffix}") == (0, "wrote shown/a_colour.png\nfull colour is 4.0 px\n", "")
    np.testing.assert_array_equal(read_frame(Path("shown/a_colour.png")), valid[..., None] * [255, 0, 0])


def test_it_draws_what_predict_draws_and_skips_frames_and_pictures(cli, tmp_path):
    for number, frame in enumerate(moving_frames(4)):
        write_frame(tmp_path / "clip" / f"{number}.png", frame)
    assert cli("predict", "clip", f"checkpoint={CHECKPOINT}", "output=clip/scene", "occlusion=true")[0] == 0
    (tmp_path / "clip" / "scene" / "loop").symlink_to(tmp_path / "clip")
    assert "wrote 3 pictures in shown" in cli("show", "clip")[1]
    for name in (f"scene/{number}_colour.png" for number in range(3)):
        assert Path("shown", name).read_bytes() == Path("clip", name).read_bytes()


@pytest.mark.parametrize("given", [["flow"], ["flow/10.flo", "flow/10_backward.flo", "flow/9.flo"]])
def test_a_video_has_the_forward_flows_in_their_numbers_order(cli, given):
    for name, factor in (("9", 1), ("10", 0), ("10_backward", -1)):
        write_flow(f"flow/{name}.flo", factor * RIGHTWARD)
    assert cli("show", *given, "output=a.mp4")[0] == 0
    colours = [frame.mean((0, 1)) for frame in Video(Path("a.mp4")).frames()]
    np.testing.assert_allclose(colours, [[255, 0, 0], [255, 255, 255]], atol=6)


def test_a_fast_scene_does_not_pale_the_next_and_a_deep_photograph_is_no_flow(cli, tmp_path):
    for name, factor in (("a/1", 25), ("a/2", 25), ("b/1", 1)):
        write_flow(f"set/{name}.flo", factor * RIGHTWARD)
    write_frame(tmp_path / "set" / "photograph.png", moving_frames(1)[0].astype(np.uint16) * 257)
    assert "wrote 3 pictures" in cli("show", "set")[1]
    assert read_frame(Path("shown/b/1_colour.png"))[0, 0].tolist() == [255, 0, 0]


def test_other_arrays_in_a_folder_are_named_and_left_out_but_a_damaged_flow_is_an_error(cli):
    write_flow("set/a.npy", RIGHTWARD)
    np.save("set/intrinsics.npy", np.eye(3))
    np.savez("set/poses.npz", first=np.eye(4), second=np.eye(4))
    code, output, error = cli("show", "set")
    assert (code, "wrote shown/a_colour.png" in output) == (0, True)
    assert "left out set/intrinsics.npy: expected" in error and "left out set/poses.npz: expected" in error
    assert cli("show", "set/intrinsics.npy")[0] == 2
    Path("set/b.npy").write_bytes(Path("set/a.npy").read_bytes()[:-1])
    assert "error: set/b.npy: truncated" in cli("show", "set", "overwrite=true")[2]


def test_a_video_that_fails_costs_no_earlier_one(cli):
    write_flow("flow/1.flo", RIGHTWARD)
    write_flow("flow/2.flo", RIGHTWARD[:10])
    Path("a.mp4").write_text("kept")
    assert "flow/2.flo: is 30x10, expected 30x20" in cli("show", "flow", "output=a.mp4", "overwrite=true")[2]
    assert Path("a.mp4").read_text() == "kept" and len(list(Path().iterdir())) == 2


def test_an_arrow_starts_at_a_known_vector_and_points_along_it():
    flow, valid = np.zeros((640, 640, 2), np.float32), np.zeros((640, 640), bool)
    flow[100, 200], valid[100, 200] = (6, -3), True
    rows, columns = np.nonzero(arrows_of(flow, valid, full_length_pixels=1)[..., 0] < 128)
    # A cell is 16 px wide, so the tip is 96 px to the right and 48 px up.
    np.testing.assert_allclose(
        [columns.min(), rows.max(), columns.max(), rows.min()], [200, 100, 296, 52], atol=2
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "needs a flow file"),
        ("absent.flo", "absent.flo: no such file"),
        ("frames", "frames: holds no flow file"),
        ("frames/a.png", "expected KITTI flow"),
        ("a.png output=a.png overwrite=true", "a.png: is an input"),
        ("a.flo output=a.png", "a.png: exists"),
        ("a.flo output=a.jpg", "expected a folder, a .png or an .mp4"),
        (". output=b.png", "a picture takes one flow"),
        (".", "would both be drawn as"),
        ("a.flo style=quiver", "style must be one of colour, arrows"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(cli, tmp_path, arguments, message):
    write_flow("a.flo", RIGHTWARD)
    write_flow("a.png", RIGHTWARD)
    write_frame(tmp_path / "frames" / "a.png", moving_frames(1)[0])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    code, _, error = cli("show", *arguments.split())
    assert (code, message in error) == (2, True), error
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
