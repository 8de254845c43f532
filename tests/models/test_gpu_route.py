"""The route that `pwcnet` takes on a GPU, run on the CPU and traced on the meta device."""

import pytest
import torch
from lib.plain_pwcnet import PlainPWCNet
from lib.step_measures import loss_of
from torch import nn
from trace_convolutions import trace

from flowtrain import PWCNet
from flowtrain.models import pwcnet
from flowtrain.ops import routes


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setattr(routes, "is_on_accelerator", lambda _: True)
    network = PWCNet(normalize_features=True)
    for weight in network.parameters():
        if weight.dim() == 1:
            nn.init.normal_(weight, std=0.1)
    return network


def test_flow_and_gradient_are_the_plain_network_s(network, monkeypatch):
    calls, read = [], pwcnet.read_dense_block
    monkeypatch.setattr(pwcnet, "read_dense_block", lambda *given: calls.append(1) or read(*given))
    frames = torch.rand(2, 1, 3, 64, 128, dtype=torch.float64)
    actual, expected = (
        (*one(*frames), *torch.autograd.grad(loss_of(one, frames), network.parameters()))
        for one in (network.double(), PlainPWCNet(network))
    )
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
    assert len(calls) == 2 * 5


def test_tensor_cores_take_the_channels_and_cudnn_copies_next_to_nothing():
    counts = trace()
    assert counts["FLOPs with input channels that are no multiple of 8"] < 0.05 * counts["FLOPs"]
    assert counts["their bytes"] < 0.4e9


def test_under_autocast_a_large_flow_is_passed_on_unrounded(network):
    decoder, inputs = network.decoders[1], [torch.zeros(1, n, 8, 8) for n in (81, 128, 2, 2)]
    inputs[2] += 5.013  # 100.26 px, which bfloat16 rounds by 0.26
    with torch.autocast("cpu", torch.bfloat16):
        narrow = decoder.read(inputs, decoder.up_features)[0]
    assert 20 * (narrow - decoder(inputs)[0]).abs().max() < 0.05


@pytest.mark.parametrize("edit", ["hook", "layer", "bias", "no context"])
def test_an_edited_network_gives_what_it_gives_on_a_cpu(network, edit, monkeypatch):
    if edit == "hook":
        network.decoders[2].dense.layers[1].register_forward_hook(lambda *given: given[2] * 0)
    elif edit == "layer":
        network.context[0][0][1] = nn.Sigmoid()
    elif edit == "bias":
        network.decoders[0].up_features.bias = None
    else:
        network = PWCNet(context=False)
    frames = torch.rand(2, 1, 3, 64, 64)
    actual = network(*frames)
    monkeypatch.undo()
    torch.testing.assert_close(actual, network(*frames), rtol=1e-4, atol=1e-4)
