import importlib.util

import numpy as np
import onnxruntime
import pytest
import torch

from flowtrain import FlowtrainError, PWCNet, load_model
from flowtrain.cli.export import ExportConfig
from flowtrain.models.export import Sizes, export_onnx
from flowtrain.models.loading import model_entries
from tests.helpers import CHECKPOINT, ROOT, moving_frames


def onnx_flow(session, frames):
    first, second = (frame.transpose(2, 0, 1)[None].astype(np.float32) / 255 for frame in frames)
    return session.run(["flow"], {"first": first, "second": second})[0][0].transpose(1, 2, 0)


def weights_of(network, folder):
    if network == "full":
        torch.save(model_entries(PWCNet(normalize_features=True)), folder / "full.pt")
    return {"small": CHECKPOINT, "full": folder / "full.pt"}.get(network, network)


@pytest.mark.parametrize(
    "network",
    [
        "small",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("pwcnet-small", "flowtrain-base", "full")),
    ],
)
def test_onnxruntime_gives_torchs_flow(cli, tmp_path, network):
    size = [70, 100] if network == "full" else [30, 45]
    checkpoint, frames = weights_of(network, tmp_path), moving_frames(2, size)
    assert cli("export", f"checkpoint={checkpoint}", f"size={size}", "output=é a.onnx")[0] == 0
    session, expected = onnxruntime.InferenceSession("é a.onnx"), load_model(checkpoint).predict(*frames)
    assert np.abs(expected).mean() > 0.05 and session.get_outputs()[0].shape == [1, 2, *size]
    np.testing.assert_allclose(onnx_flow(session, frames), expected, atol=0.001)
    assert str(ROOT).encode() not in (tmp_path / "é a.onnx").read_bytes()


@pytest.mark.parametrize(
    "network",
    [
        "flowtrain-base",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("pwcnet-small", "small", "full")),
    ],
)
def test_one_graph_takes_a_range_of_sizes(cli, tmp_path, network):
    checkpoint = weights_of(network, tmp_path)
    assert (
        cli("export", f"checkpoint={checkpoint}", "size=[32,64]", "min_size=[16,16]", "max_size=[80,90]")[0]
        == 0
    )
    session, model = onnxruntime.InferenceSession("flow.onnx"), load_model(checkpoint)
    for size in ((32, 64), (47, 35), (38, 89)):  # At these, torch's pyramid has the graph's depth.
        frames = moving_frames(2, size)
        assert np.abs(onnx_flow(session, frames) - model.predict(*frames)).mean() < 0.001
    if network == "flowtrain-base":
        assert np.abs(onnx_flow(session, moving_frames(2, (80, 90))) - (1, 0)).mean() < 0.3
    assert session.get_modelmeta().custom_metadata_map == {"min_size": "[16,16]", "max_size": "[80,90]"}


def test_a_graph_that_has_kept_a_size_is_refused(tmp_path):
    class KeepsItsWidth(torch.nn.Module):
        def forward(self, first, second):
            return (first - second)[:, :2] * int(first.shape[3])

    with pytest.raises(FlowtrainError, match=r"not written, since at size \[8,8\] onnxruntime's flow is"):
        export_onnx(KeepsItsWidth().eval(), Sizes((8, 8), (16, 16), (32, 32)), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keys", "usual"),
    [
        ({}, (436, 1024)),
        ({"min_size": [32, 32], "max_size": [480, 640]}, (436, 640)),
        ({"min_size": [720, 8], "max_size": [2000, 2000]}, (720, 1024)),
    ],
)
def test_the_size_that_sets_the_depth_lies_in_the_range(keys, usual):
    assert ExportConfig(**keys).sizes().usual == usual


def test_a_missing_extra_and_a_wrong_output_are_explained(cli, monkeypatch):
    assert "ending in .onnx" in cli("export", f"checkpoint={CHECKPOINT}", "output=last.pt")[2]
    for keys, message in (
        ("max_size=[99,32]", "needs both"),
        ("min_size=[64,64] max_size=[99,32]", "max_size must be at least"),
        ("min_size=[32,32] max_size=[64,64] size=[16,48]", "size must be from [32, 32] to [64, 64]"),
    ):
        assert message in cli("export", f"checkpoint={CHECKPOINT}", *keys.split())[2]
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "onnxscript" else find(name)
    )
    assert "scripts/setup.sh onnx" in cli("export", f"checkpoint={CHECKPOINT}")[2]
