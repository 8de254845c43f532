"""What saves time and memory must change no result."""

import numpy as np
import pytest
import torch
from lib.plain_pwcnet import PlainPWCNet
from lib.step_measures import loss_of, saved_bytes
from torch import nn

from flowtrain import PWCNet, PWCNetRecurrent, PWCNetSmall
from flowtrain.models import bands
from flowtrain.models.parts import Conv, DenseBlock
from flowtrain.models.pwcnet import Decoder
from flowtrain.models.sequence import SequencePredictor
from tests.helpers import moving_frames


def gradient(network, frames):
    return torch.cat(
        [one.flatten() for one in torch.autograd.grad(loss_of(network, frames), network.parameters())]
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float64, 1e-12)])
def test_the_gradient_is_the_plain_network_s(dtype, tolerance):
    network, frames = PWCNet(normalize_features=True).to(dtype), torch.rand(2, 2, 3, 64, 128, dtype=dtype)
    expected = gradient(PlainPWCNet(network), frames)
    assert (gradient(network, frames) - expected).norm() < tolerance * expected.norm()


def test_far_less_is_saved_than_by_the_plain_network_and_recomputing_saves_less_again():
    network, frames = PWCNet(), torch.rand(2, 1, 3, 128, 128)
    saved, expected = saved_bytes(network, frames), gradient(network, frames)
    assert saved < saved_bytes(PlainPWCNet(network), frames) / 2.5
    network.recomputes_activations = True
    assert saved_bytes(network, frames) < saved / 4
    assert torch.equal(gradient(network, frames), expected)


def test_the_dense_block_is_differentiable_twice():
    block = DenseBlock(3, (2, 3)).double()
    inputs = [torch.randn(2, n, 3, 4, dtype=torch.float64, requires_grad=True) for n in (1, 2)]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(
            lambda first, second, *_: block(first, second), [*inputs, *block.parameters()], fast_mode=True
        )


@pytest.mark.parametrize("size", [4, 24])  # torch's convolution, and Winograd's
def test_backward_twice_gives_the_same_and_leaves_its_gradient_alone(size):
    block, features = DenseBlock(8, (4, 3)), torch.randn(1, 8, size, size, requires_grad=True)
    block.layers[0][0].weight.requires_grad_(False)
    out = block(features)
    upstream, wanted = torch.randn_like(out), [features, block.layers[0][0].bias, block.layers[1][0].weight]
    kept = upstream.clone()
    first, second = (torch.autograd.grad(out, wanted, upstream, retain_graph=True) for _ in range(2))
    torch.testing.assert_close((second, upstream), (first, kept), rtol=0, atol=0)
    recorded = torch.autograd.grad(out, wanted, upstream, create_graph=True)
    torch.testing.assert_close(recorded, first, rtol=1e-4, atol=1e-3)


def test_a_hook_or_a_changed_layer_in_a_dense_block_is_not_passed_over():
    block, features = DenseBlock(3, (2, 4)), torch.randn(1, 3, 5, 5)
    with block.layers[1][0].register_forward_hook(lambda *given: given[2] * 0):
        assert not block(features)[:, :4].any()
    block.layers[1][1] = nn.Sigmoid()
    assert (block(features)[:, :4] > 0).all()


@pytest.mark.parametrize("context", [True, False])
def test_bands_give_the_flow_of_the_whole_map(monkeypatch, context):
    network, frames = (
        PWCNet(context=context).eval().double(),
        torch.rand(2, 1, 3, 320, 64, dtype=torch.float64),
    )
    expected, calls = network(*frames), []
    monkeypatch.setattr(bands, "BAND_BYTES", 1)
    monkeypatch.setattr(
        Decoder, "forward", lambda *given, run=Decoder.forward: calls.append(given[0]) or run(*given)
    )
    with torch.no_grad():
        torch.testing.assert_close(network(*frames), expected, rtol=0, atol=1e-10)
    assert calls.count(network.decoders[-1]) == 3


def test_the_recurrent_decoder_s_bands_give_the_flow_of_the_whole_map(monkeypatch):
    network, frames = PWCNetRecurrent().eval().double(), torch.rand(2, 1, 3, 352, 16, dtype=torch.float64)
    expected, rows = network(*frames), []
    monkeypatch.setattr(bands, "BAND_BYTES", 1)
    run = network.decoder._improve
    monkeypatch.setattr(network.decoder, "_improve", lambda x: rows.append(x[0].shape[2]) or run(x))
    with torch.no_grad():
        torch.testing.assert_close(network(*frames), expected, rtol=0, atol=1e-12)
    assert max(rows) < 352 / 2


@pytest.mark.parametrize(
    "edit", [{"padding": (0, 0)}, {"dilation": (1, 2)}, {"padding": "valid"}, {"stride": (1, 2)}]
)
def test_an_edited_convolution_is_torch_s(edit):
    layer, features = Conv(8, 4), torch.randn(1, 8, 32, 32)
    vars(layer).update(edit)
    assert torch.equal(layer(features), nn.Conv2d.forward(layer, features))


def test_a_global_hook_sees_every_convolution():
    network, seen = PWCNet(), set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        network.predict(*moving_frames(2))
    assert seen >= {module for module in network.modules() if isinstance(module, Conv)}


@pytest.mark.parametrize("kind", [PWCNet, PWCNetRecurrent, PWCNetSmall])
def test_along_a_video_each_frame_is_encoded_once(kind, monkeypatch):
    network, frames, encoded = kind(), moving_frames(4, (50, 70)), []
    pairs = [(0, 1), (1, 2), (2, 3), (0, 2)]
    expected = [network.predict(frames[a], frames[b]) for a, b in pairs]
    encode, predict = network.encode, SequencePredictor(network)
    monkeypatch.setattr(network, "encode", lambda *given: encoded.append(1) or encode(*given))
    np.testing.assert_array_equal([predict(frames[a], frames[b]) for a, b in pairs], expected)
    assert len(encoded) == 4 + 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", [PWCNet, PWCNetRecurrent, PWCNetSmall])
def test_under_autocast_flow_stays_float32(kind, dtype):
    network, frames = kind(), torch.rand(2, 1, 3, 64, 64)
    with torch.autocast("cpu", dtype):
        assert {flow.dtype for flow in network(*frames)} == {torch.float32}


def test_under_autocast_a_large_flow_is_passed_on_unrounded():
    decoder = PWCNet().decoders[1]
    inputs = [torch.zeros(1, n, 8, 8) for n in (81, 128, 2, 2)]
    inputs[2] += 5.013  # 100.26 px, which bfloat16 rounds by 0.26
    with torch.autocast("cpu", torch.bfloat16):
        narrow = decoder(inputs)[0]
    assert 20 * (narrow - decoder(inputs)[0]).abs().max() < 0.02


def test_hooks_see_whole_contiguous_maps_of_both_frames_and_steer_the_flow(monkeypatch):
    monkeypatch.setattr(bands, "BAND_BYTES", 1)
    network, frames, seen = PWCNet().eval(), torch.rand(2, 1, 3, 256, 64), []
    network.pyramid[1].register_forward_hook(lambda *given: seen.append(given[2].view(2, -1).shape[1]))
    network.decoders[-1].dense.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape[1:3]))
    network.context.register_forward_hook(lambda *given: given[2] + 1)
    expected = network(*frames)
    with torch.no_grad():
        torch.testing.assert_close(network(*frames), expected)
    assert seen == [32 * 64 * 16, (117, 64)] * 2


def test_changed_layers_are_run_as_they_are(monkeypatch):
    monkeypatch.setattr(bands, "BAND_BYTES", 1)
    network, frames = PWCNet().eval(), torch.rand(2, 1, 3, 256, 64)
    network.decoders[-1].dense = nn.Sequential(network.decoders[-1].dense, nn.InstanceNorm2d(565))
    expected = network(*frames)
    with torch.no_grad():
        torch.testing.assert_close(network(*frames), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("kind", [PWCNet, PWCNetRecurrent, PWCNetSmall])
def test_narrow_weights_run_under_autocast(kind):
    with torch.autocast("cpu", torch.bfloat16):
        assert kind().bfloat16().eval()(*torch.rand(2, 1, 3, 64, 64).bfloat16()).isfinite().all()
