import importlib.util

import numpy as np
import onnxruntime
import pytest
import torch

from flowtrain import PWCNet, load_model
from flowtrain.models.loading import model_entries
from tests.helpers import CHECKPOINT, ROOT, moving_frames


@pytest.mark.parametrize(
    ("network", "size"),
    [
        ("small", (14, 21)),  # This size has one pyramid level, and each level takes seconds to export.
        pytest.param("small", (70, 100), marks=pytest.mark.slow),
        pytest.param("pwcnet-small", (30, 45), marks=pytest.mark.slow),
        pytest.param("flowtrain-base", (30, 45), marks=pytest.mark.slow),
        pytest.param("full", (70, 100), marks=pytest.mark.slow),
    ],
)
def test_onnxruntime_gives_torchs_flow(cli, tmp_path, network, size):
    checkpoint = CHECKPOINT if network == "small" else network
    if network == "full":
        torch.save(model_entries(PWCNet(normalize_features=True)), checkpoint := tmp_path / "full.pt")
    assert cli("export", f"checkpoint={checkpoint}", f"size={list(size)}", "output=é a.onnx")[0] == 0
    frames = moving_frames(2, size)
    first, second = (frame.transpose(2, 0, 1)[None].astype(np.float32) / 255 for frame in frames)
    [flow] = onnxruntime.InferenceSession("é a.onnx").run(["flow"], {"first": first, "second": second})
    expected = load_model(checkpoint).predict(*frames)
    assert np.abs(expected).mean() > 0.05
    np.testing.assert_allclose(flow[0].transpose(1, 2, 0), expected, atol=0.001)
    assert str(ROOT).encode() not in (tmp_path / "é a.onnx").read_bytes()


def test_a_missing_extra_and_a_wrong_output_are_explained(cli, monkeypatch):
    assert "ending in .onnx" in cli("export", f"checkpoint={CHECKPOINT}", "output=last.pt")[2]
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "onnxscript" else find(name)
    )
    assert "scripts/setup.sh onnx" in cli("export", f"checkpoint={CHECKPOINT}")[2]
