import argparse
import pickle
import runpy
import sys
import types

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from flowtrain import FlowtrainError, PWCNet, load_model, read_flow
from flowtrain.models import ports
from tests.helpers import TINY, moving_frames, read_frame

FRAMES = moving_frames(2)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return PWCNet().eval()


def as_port(network, port=ports._NVLABS):
    return {port.key(key): value for key, value in network.state_dict().items()}


def assert_reads_bgr_like(path, network):
    expected = network.predict(*(frame[..., ::-1] for frame in FRAMES))
    np.testing.assert_allclose(load_model(path).predict(*FRAMES), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("port", "size", "is_zip"), [("nvlabs", (192, 256), False), ("sniklaus", (150, 200), True)]
)
def test_each_port_gives_its_own_networks_recorded_flow(samples, tmp_path, port, size, is_zip):
    folder = samples.parent / "checkpoints"
    if not folder.is_dir():
        pytest.skip("there are no recorded flows beside FLOWTRAIN_SAMPLES")
    weights = runpy.run_path(str(folder / "make_checkpoint.py"))["state_dict"](port, 0)
    torch.save(weights, tmp_path / "a.pth.tar", _use_new_zipfile_serialization=is_zip)
    frames = [read_frame(samples / f"Middlebury/other-data/RubberWhale/frame{n}.png") for n in (10, 11)]
    flow = load_model(tmp_path / "a.pth.tar").predict(*(frame[: size[0], : size[1]] for frame in frames))
    assert np.linalg.norm(flow - read_flow(folder / f"{port}.expected.flo")[0], axis=2).mean() < 0.001


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_training_scripts_wrappers_and_options_are_passed_over(tmp_path, monkeypatch, network, is_zip):
    name = "lightning.fabric.utilities.data"
    options = type("AttributeDict", (dict,), {"__module__": name})
    checkpoint = {
        "state_dict": {f"module.{key}": value for key, value in as_port(network).items()},
        "hyper_parameters": options(args=argparse.Namespace(lr=1e-4, root=tmp_path)),
        "best_EPE": np.float32(2.5),
        "history": np.arange(3.0),
    }
    with monkeypatch.context() as patch:
        for depth in range(4):
            patch.setitem(
                sys.modules, name.rsplit(".", depth)[0], types.SimpleNamespace(AttributeDict=options)
            )
        torch.save(checkpoint, tmp_path / "a.ckpt", _use_new_zipfile_serialization=is_zip)
    assert_reads_bgr_like(tmp_path / "a.ckpt", network)


def test_safetensors_are_read(tmp_path, network):
    save_file(as_port(network), tmp_path / "model.safetensors")
    assert_reads_bgr_like(tmp_path / "model.safetensors", network)


def test_sniklauss_two_spellings_and_its_looser_warp(tmp_path):
    network = PWCNet(warp_tolerance=1e-3).eval()
    for word in ("module", "net"):
        weights = as_port(network, ports._SNIKLAUS)
        torch.save(
            {key.replace("module", word): value for key, value in weights.items()}, tmp_path / "a.pytorch"
        )
        assert_reads_bgr_like(tmp_path / "a.pytorch", network)


def test_fine_tuning_starts_from_a_port_with_no_context_network(cli, tmp_path):
    network = PWCNet(context=False).eval()
    torch.save({"state_dict": as_port(network)}, tmp_path / "pwcnet-things.ckpt")
    arguments = "checkpoint=pwcnet-things.ckpt", "train.steps=1", "optimizer.lr=1e-9", "run_dir=run"
    assert cli("train", *TINY, *arguments)[0] == 0
    assert load_model(tmp_path / "run").context is None
    assert_reads_bgr_like(tmp_path / "run", network)


def test_a_wrong_checkpoint_is_refused_with_the_keys_that_do_not_fit(tmp_path, network):
    weights = as_port(network) | {
        "conv1a.0.weight": torch.zeros(8, 3, 3, 3),
        "occlusion.bias": torch.zeros(1),
    }
    del weights["dc_conv7.bias"]
    torch.save(weights, tmp_path / "a.pth")
    keys = r"conv1a\.0\.weight \(8x3x3x3, not 16x3x3x3\); missing: dc_conv7\.bias; unknown: occlusion\.bias"
    with pytest.raises(FlowtrainError, match=rf"a\.pth: 3 weights do not fit the NVlabs.*{keys}"):
        load_model(tmp_path / "a.pth")
    for other, message in [
        ({"module.fnet.conv1.weight": torch.zeros(1)}, r"fnet\.conv1"),
        (torch.zeros(1), "none"),
    ]:
        torch.save(other, tmp_path / "a.pth")
        with pytest.raises(FlowtrainError, match=rf"a\.pth: not a flowtrain checkpoint.*{message}"):
            load_model(tmp_path / "a.pth")


@pytest.mark.parametrize("form", ["zip", "old", "pickle"])
def test_loading_runs_no_code_from_the_file(tmp_path, form):
    class WritesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    if form == "pickle":
        (tmp_path / "a.pt").write_bytes(pickle.dumps(WritesAFile(), 2))
    else:
        torch.save(
            {"state_dict": WritesAFile()}, tmp_path / "a.pt", _use_new_zipfile_serialization=form == "zip"
        )
    with pytest.raises(FlowtrainError, match=r"a\.pt: .*would run .*open"):
        load_model(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()
