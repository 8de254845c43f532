"""Any nn.Module trains, and every command takes its checkpoints."""

import hashlib
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowtrain import load_model, read_flow, save_model
from flowtrain.data.io.video import VideoWriter
from flowtrain.data.pipeline.batch import Batch
from flowtrain.models.building import build_model
from flowtrain.models.calling import Predictor
from flowtrain.training.losses import LossConfig, MultiscaleLoss, multiscale_loss
from flowtrain.training.network import prepare_for_training
from flowtrain.training.speed import SpeedConfig
from tests.helpers import TINY_WITHOUT_MODEL, moving_frames, read_records, write_dataset, write_frame

SHORT = ["train", *TINY_WITHOUT_MODEL, "train.steps=2", "run_dir=run"]


def weights(run="run"):
    return torch.load(f"{run}/checkpoints/last.pt")["model"]


@pytest.mark.parametrize(
    "speed",
    [
        "speed.precision=float32",
        "speed.precision=bfloat16",
        pytest.param("speed.compile=true", marks=pytest.mark.slow),
    ],
)
def test_a_plain_module_trains_with_validation_pictures_and_timing(cli, own_networks, speed):
    code, output, error = cli(*SHORT, own_networks("Net", width=5), "train.steps=3", speed)
    assert code == 0, error
    assert "model: own_networks.Net, 377 parameters" in output
    [record] = read_records("run")
    assert np.isfinite([record["train"]["loss"], record["validation"]["epe"]]).all()
    assert "forward" in output and len(EventAccumulator("run").Reload().Tags()["images"]) == 2
    assert weights()["body.1.num_batches_tracked"] == 3  # neither the trial nor validation counts
    model = load_model("run", trust_code=True)
    assert (type(model).__name__, model.width, model.training) == ("Net", 5, False)
    assert {model.config, model.predict, model.levels, model.backend, model.recomputes_activations} == {
        "mine"
    }


def test_the_trial_leaves_the_seed_s_weights_and_frozen_parts_stay_frozen(cli, own_networks):
    code, output, error = cli(*SHORT, own_networks("Fussy"), "train.steps_per_epoch=1", "seed=5")
    assert code == 0, error
    assert "302 parameters, of which 228 are frozen; modules that stay in evaluation mode: 5" in output
    torch.manual_seed(5)
    fresh = build_model({"_target_": "own_networks.Fussy"}).body.state_dict()
    torch.testing.assert_close(load_model("run", trust_code=True).body.state_dict(), fresh, rtol=0, atol=0)


def test_a_network_may_view_or_change_its_inputs_and_view_its_weights(own_networks, monkeypatch):
    monkeypatch.setattr(SpeedConfig, "layout", lambda *_: torch.channels_last)  # as on a GPU
    forward = prepare_for_training(
        build_model({"_target_": "own_networks.Fussy"}), SpeedConfig(), torch.device("cpu")
    )
    frames = torch.ones(2, 3, 16, 16).contiguous(memory_format=torch.channels_last)
    assert [flow.shape for flow in forward(frames, frames)] == [(2, 2, 4, 4)]
    assert frames.eq(1).all()


@pytest.mark.parametrize(
    ("fault", "words", "line"),
    [
        ("constructor", "ValueError: no good", 'raise ValueError("no good")'),
        ("training", "given two batches of shape (2, 3, 48, 48): RuntimeError", "return flow + first"),
        ("evaluation", "given two batches of shape (1, 3, 48, 48): RuntimeError", "return flow + first"),
        ("exit", "SystemExit: 0", "raise SystemExit(0)"),
        ("backward", "in the backward pass: RuntimeError", ""),
        ("channels", "(B, 2, h, w), here with B = 1, but it returned (1, 1, 12, 12)", ""),
        ("last", "but it returned (1, 12, 12, 2)", ""),
        ("dict", "but it returned a dict", ""),
        ("none", "but it returned None", ""),
        ("integers", "but it returned torch.int64", ""),
        ("order", "from coarse to fine", ""),
        ("detached", "has no gradient", ""),
        ("frozen", "has no parameter to train", ""),
    ],
)
def test_a_mistake_is_short_shows_the_user_s_line_and_leaves_no_run(cli, own_networks, fault, words, line):
    code, _, error = cli(*SHORT, own_networks("Faulty", fault=fault))
    error = error.partition("error: ")[2]  # after the progress bar
    assert code == 2 and error.startswith("model: own_networks.Faulty") and words in error
    assert line in error and len(error.splitlines()) <= 4 and "site-packages" not in error
    assert not Path("run").exists()


def test_a_wrong_class_argument_or_switch_is_one_line(cli, own_networks):
    for name, arguments, more, words in [
        ("Nett", {}, [], "Nett"),
        ("Net", {"depth": 3}, [], "unexpected keyword argument 'depth'"),
        ("torch.ones", {"size": [1]}, [], "must give a torch.nn.Module, not a Tensor"),
        ("Net", {}, ["speed.recompute_activations=true"], "does nothing for own_networks.Net"),
        ("Net", {}, ["backend=reference"], "does nothing for own_networks.Net"),
    ]:
        code, _, error = cli(*SHORT, own_networks(name, **arguments), *more)
        assert code == 2 and words in error and error.count("\n") == 1 and not Path("run").exists()


def test_a_network_that_fails_on_whole_frames_is_stopped_before_it_trains(cli, own_networks):
    command = *SHORT, own_networks("Faulty", fault="wide frames"), "data.generator.val_size=[64,128]"
    code, _, error = cli(*command)
    assert code == 2 and "(1, 3, 64, 128)" in error and "validation.every=0" in error
    assert not Path("run").exists()
    assert cli(*command, "validation.every=0")[0] == 0


def test_a_failure_in_validation_is_not_taken_for_an_unreadable_pair(cli, own_networks):
    code, _, error = cli(
        *SHORT, own_networks("Faulty", fault="wide frames, later"), "data.generator.val_size=[64,128]"
    )
    assert "Step 2 is saved" in error
    assert code == 2 and 'raise ValueError("too wide")' in error and "could be read" not in error


@pytest.fixture
def shift(own_networks):
    save_model(build_model({"_target_": "own_networks.Shift", "multiple": 8}), "shift.pt")
    return "checkpoint=shift.pt", "trust_code=true"


def test_frames_of_a_size_that_fails_are_padded_and_the_flow_is_not_scaled(cli, shift, tmp_path):
    for size, is_padded in [((43, 61), True), ((40, 56), False)]:
        paths = [write_frame(tmp_path / f"{n}.png", frame) for n, frame in enumerate(moving_frames(2, size))]
        code, _, error = cli("predict", *paths, *shift, "output=a.flo", "overwrite=true")
        assert code == 0 and ("padded to multiples of 64" in error) == is_padded
        np.testing.assert_allclose(read_flow("a.flo")[0], np.full((*size, 2), (3, -1)), atol=1e-5)


def test_padding_keeps_the_flow_in_its_place():
    class Copy(torch.nn.Module):
        def forward(self, first, second):
            return first[:, :2].unflatten(2, (-1, 8)).flatten(2, 3)

    first, second = moving_frames(2, (43, 61))
    np.testing.assert_allclose(Predictor(Copy())(first, second), first[..., :2] / 255, atol=1e-6)


def test_evaluate_submit_and_a_video_take_the_user_s_network(cli, shift, tmp_path):
    kitti = "data=kitti2015", f"data.root={write_dataset(tmp_path / 'kitti', 'kitti2015', [3])}"
    code, output, _ = cli("evaluate", *shift, *kitti, "data.check_flow=false")
    assert code == 0 and "model: own_networks.Shift" in output and " 1.000 " in output  # the truth is (3, 0)
    (tmp_path / "kitti/training").rename(tmp_path / "kitti/testing")
    assert cli("submit", *shift, *kitti)[0] == 0
    assert (read_flow(next(tmp_path.glob("submission/**/*.png")))[0] == (3, -1)).all()
    video = VideoWriter(tmp_path / "clip.mp4", 10)
    for frame in moving_frames(3):
        video.add(frame).result()
    video.close()
    assert "wrote 2 pairs" in cli("predict", "clip.mp4", *shift)[1]


@pytest.mark.parametrize(
    "part", [{"_target_": "own_networks.Net"}, {"_target_": "own_networks.Shift", "multiple": 8}]
)
@pytest.mark.slow
def test_export_gives_one_flow_of_the_frames_size(cli, own_networks, part):
    save_model(model := build_model(part), "a.pt")
    code, _, error = cli("export", "checkpoint=a.pt", "trust_code=true", "size=[30,45]")
    assert code == 0, error
    frames = moving_frames(2, (30, 45))
    first, second = (frame.transpose(2, 0, 1)[None].astype(np.float32) / 255 for frame in frames)
    [flow] = onnxruntime.InferenceSession("flow.onnx").run(None, {"first": first, "second": second})
    np.testing.assert_allclose(flow[0].transpose(1, 2, 0), Predictor(model)(*frames), atol=1e-4)
    assert bytes(Path.cwd()) not in Path("flow.onnx").read_bytes()


def loss_of(sizes, config):
    frames = torch.zeros(1, 3, 64, 96)
    batch = Batch(frames, frames, torch.ones(1, 2, 64, 96), torch.ones(1, 1, 64, 96))
    flows = [torch.zeros(1, 2, *size) for size in sizes]
    return MultiscaleLoss(**vars(config))(flows, batch), lambda levels: multiscale_loss(
        flows, levels, *batch[2:4], config
    )


def test_a_flow_s_level_follows_from_its_size():
    config = LossConfig(level_weights=[1, 2, 4, 8, 16], reduction="mean")
    loss, with_levels = loss_of([(7, 11), (16, 24), (16, 24), (64, 96), (128, 192)], config)
    assert loss == with_levels([3, 2, 2, 0, 0])


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_a_last_flow_at_a_level_without_weight_counts_like_the_nearest_with_one(reduction):
    config = LossConfig(reduction=reduction)  # The paper's weights start at level 2.
    expected = loss_of([(16, 24)], config)[1]([2])
    torch.testing.assert_close(loss_of([(64, 96)], config)[0], expected)
    torch.testing.assert_close(loss_of([(32, 48), (64, 96)], config)[0], expected)


def test_a_run_records_the_user_s_modules_and_a_resume_names_one_that_changed(cli, own_networks):
    command = *SHORT, own_networks("Net"), "resume=auto"
    assert cli(*command)[0] == 0
    source = Path("own_networks.py")
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    assert json.loads(Path("run/run.json").read_text())["own_code"] == {"own_networks": digest}
    assert "changed since" not in cli(*command, "train.steps=3")[1]
    source.write_text(source.read_text() + "# edited\n")
    assert "changed since the run's last start: the module own_networks" in cli(*command, "train.steps=4")[1]


def test_another_network_s_weights_get_one_line(cli, own_networks):
    code, _, error = cli(*SHORT, own_networks("Net"), "checkpoint=pwcnet-small")
    assert code == 2 and "do not fit own_networks.Net" in error and "differs" not in error
