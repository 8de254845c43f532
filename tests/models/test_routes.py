"""The routes that save time and memory change no result. A GPU's routes run here on the CPU."""

import numpy as np
import pytest
import torch
from lib.plain_pwcnet import PlainPWCNet
from lib.step_measures import saved_bytes
from trace_convolutions import trace

from flowtrain import PWCNet, PWCNetRecurrent, PWCNetSmall
from flowtrain.models.sequence import SequencePredictor
from tests.helpers import moving_frames


@pytest.fixture(params=["pwcnet", "recurrent", "small"])
def network(request):
    small = {"recurrent": PWCNetRecurrent, "small": PWCNetSmall}
    return small[request.param]() if request.param in small else request.getfixturevalue("pwcnet")


def flows_and_gradient(network, frames):
    flows = network(*frames)
    gradients = torch.autograd.grad(sum((flow - 1).square().mean() for flow in flows), network.parameters())
    return [*flows, torch.cat([gradient.flatten() for gradient in gradients])]


@pytest.mark.parametrize(
    ("route", "dtype", "tolerance"),
    [("buffer", torch.float32, 1e-3), ("buffer", torch.float64, 1e-12), ("split", torch.float64, 1e-12)],
)
def test_flows_and_gradient_are_the_plain_network_s(pwcnet, route, dtype, tolerance, routes_taken, request):
    if route == "split":
        request.getfixturevalue("as_on_a_gpu")
    frames = torch.rand(2, 1, 3, 64, 128, dtype=dtype)
    results = [flows_and_gradient(one, frames) for one in (pwcnet.to(dtype), PlainPWCNet(pwcnet))]
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()
    assert routes_taken == [route] * 5


def test_tensor_cores_take_the_channels_and_cudnn_copies_next_to_nothing():
    counts = trace()
    assert counts["FLOPs with input channels that are no multiple of 8"] < 0.05 * counts["FLOPs"]
    assert counts["their bytes"] < 0.4e9


def test_far_less_is_saved_for_backward_than_by_the_plain_network():
    network, frames = PWCNet(), torch.rand(2, 1, 3, 64, 128)
    assert saved_bytes(network, frames) < saved_bytes(PlainPWCNet(network), frames) / 2.5


def test_recomputing_saves_far_less_and_gives_the_same_bits(network):
    frames = torch.rand(2, 1, 3, 64, 64)
    saved, expected = saved_bytes(network, frames), flows_and_gradient(network, frames)
    network.recomputes_activations = True
    assert saved_bytes(network, frames) < saved / 2.5
    assert all(map(torch.equal, flows_and_gradient(network, frames), expected))


@pytest.mark.parametrize("context", [True, False])
def test_bands_give_the_flow_of_the_whole_map(pwcnet, context, tiny_bands, routes_taken):
    pwcnet.context = pwcnet.context if context else None
    frames = torch.rand(2, 1, 3, 320, 64)
    expected = pwcnet.eval()(*frames)
    with torch.no_grad():
        torch.testing.assert_close(pwcnet(*frames), expected, rtol=0, atol=1e-3)
    assert routes_taken == ["buffer"] * 9 + ["bands"]


def test_along_a_video_each_frame_is_encoded_once(network, monkeypatch):
    frames, encoded = moving_frames(4, (30, 50)), []
    pairs = [(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (0, 2)]
    expected = [network.predict(frames[a], frames[b]) for a, b in pairs]
    encode, predict = network.encode, SequencePredictor(network)
    monkeypatch.setattr(network, "encode", lambda *given: encoded.append(1) or encode(*given))
    np.testing.assert_array_equal([predict(frames[a], frames[b]) for a, b in pairs], expected)
    assert len(encoded) == 4 + 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_flow_stays_float32(network, dtype):
    with torch.autocast("cpu", dtype):
        assert {flow.dtype for flow in network(*torch.rand(2, 1, 3, 32, 32))} == {torch.float32}


def test_narrow_weights_run_under_autocast(network):
    with torch.autocast("cpu", torch.bfloat16):
        assert network.bfloat16().eval()(*torch.rand(2, 1, 3, 32, 32).bfloat16()).isfinite().all()


@pytest.mark.parametrize("route", ["plain", "buffer", "split"])
def test_under_autocast_a_large_flow_is_passed_on_unrounded(pwcnet, route, routes_taken, request):
    decoder = pwcnet.decoders[1]
    if route == "split":
        request.getfixturevalue("as_on_a_gpu")
    if route == "plain":
        decoder.dense.register_forward_hook(lambda *_: None)
    inputs = [torch.zeros(1, channels, 8, 8) for channels in (81, 128, 2, 2)]
    inputs[2] += 5.013  # This is 100.26 px, which bfloat16 rounds by 0.26.
    with torch.autocast("cpu", torch.bfloat16):
        [flow] = decoder(inputs)
    assert 20 * (flow - decoder(inputs)[0]).abs().max() < 0.05
    assert routes_taken == [route] * 2


@pytest.mark.slow  # tests/training/test_speed.py compiles a whole step.
@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_network_compiles_with_no_graph_break(network, device, recomputes, request):
    if device == "gpu":
        request.getfixturevalue("as_on_a_gpu")
    network.recomputes_activations = recomputes
    frames = torch.rand(2, 1, 3, 24, 32)
    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, dynamic=False, backend="eager")
    torch.testing.assert_close(compiled(*frames), network(*frames), rtol=1e-3, atol=1e-3)
