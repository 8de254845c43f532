"""Someone who adds a level, swaps a block or hooks a layer needs to know nothing of the faster routes."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from lib.plain_pwcnet import PlainPWCNet
from torch import nn

from flowtrain import PWCNet, PWCNetRecurrent, PWCNetSmall
from flowtrain.models.sequence import SequencePredictor
from tests.helpers import moving_frames

pytestmark = pytest.mark.usefixtures("tiny_bands")


class Coarser(PWCNet):
    channels = (3, 16, 32, 64, 96, 128, 196, 256)
    flow_levels = (7, 6, 5, 4, 3, 2)


class Finer(PWCNet):
    flow_levels = (6, 5, 4, 3, 2, 1)


class Squeeze(nn.Module):
    """A user's block. It looks at the whole map, and its `view` fails on a channels_last one."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 1)

    def forward(self, features):
        return self.conv(features) - features.view(len(features), -1).std(1).view(-1, 1, 1, 1)


def by_the_book(pwcnet):
    """A copy whose decoders call each of their modules, with none of our routes."""

    def decode(decoder, inputs, *other_heads):
        features = decoder.dense(torch.cat(inputs, 1).contiguous()).contiguous()
        return [head(features) for head in (decoder.head, *other_heads)]

    plain = copy.deepcopy(pwcnet)
    for decoder in plain.decoders:
        decoder.forward = partial(decode, decoder)
    return plain


def assert_same_flow(actual, expected):
    assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(("kind", "size"), [(Coarser, (256, 128)), (Finer, (128, 64))])
def test_a_subclass_adds_a_level(kind, size, routes_taken, request):
    network, frames = kind(normalize_features=True), torch.rand(2, 1, 3, *size)
    # The two warps draw the map's edge 1e-4 px apart, which would matter for a flow of nearly zero.
    nn.init.constant_(network.decoders[0].head.bias, 0.1)
    flows = network(*frames)
    assert [flow.shape[2] for flow in flows] == [size[0] >> level for level in kind.flow_levels]
    sum(flow.abs().mean() for flow in flows).backward()
    assert all(weight.grad.any() for weight in network.parameters())
    with torch.no_grad():
        expected = PlainPWCNet(network).eval()(*frames)
        assert_same_flow(network(*frames), expected)
        request.getfixturevalue("as_on_a_gpu")
        assert_same_flow(network(*frames), expected)
    assert routes_taken[6:] == ["buffer"] * 5 + ["bands"] + ["split"] * 5 + ["bands"]


# Each is a module's name and its replacement, and the finest level's route after that.
SWAPS = {
    "block": ("decoders.4.dense", Squeeze(117, 565), "plain"),
    "wider kernel": ("decoders.4.dense.layers.4.0", nn.Conv2d(533, 32, (9, 1), padding=(4, 0)), "plain"),
    "activation": ("decoders.4.dense.layers.1.1", nn.LeakyReLU(0.5), "plain"),
    "flow head": ("decoders.4.head", Squeeze(565, 2), "plain"),
    "context": ("context", Squeeze(565, 2), "buffer"),
    "context layer": ("context.0.0.1", Squeeze(128, 128), "bands"),
    "pyramid level": ("pyramid.1", nn.Sequential(Squeeze(16, 32), nn.AvgPool2d(2)), "bands"),
    "flow upsampler": ("decoders.3.up_flow", nn.Upsample(scale_factor=2), "bands"),
    "feature upsampler": ("decoders.3.up_features", nn.ConvTranspose2d(597, 2, 2, 2), "bands"),
    "no bias": ("decoders.3.up_features", nn.ConvTranspose2d(597, 2, 4, 2, 1, bias=False), "bands"),
}


@pytest.mark.parametrize("swap", SWAPS)
def test_a_swapped_module_is_run_as_it_is(pwcnet, swap, routes_taken, request):
    name, module, route = SWAPS[swap]
    pwcnet.set_submodule(name, module)
    frames = torch.rand(2, 1, 3, 192, 64)
    with torch.no_grad():
        expected = by_the_book(pwcnet.eval())(*frames)
        assert_same_flow(pwcnet(*frames), expected)
        request.getfixturevalue("as_on_a_gpu")
        assert_same_flow(pwcnet(*frames), expected)
    assert routes_taken[4] == routes_taken[9] == route


def test_a_deeper_dense_block_gets_wider_margins_round_its_bands(pwcnet, routes_taken):
    decoder, pwcnet.context = pwcnet.decoders[-1], None
    widths = range(117, 117 + 8 * 4, 4)
    decoder.dense.layers = nn.ModuleList(
        nn.Sequential(nn.Conv2d(width, 4, 3, padding=1), nn.LeakyReLU(0.1)) for width in widths
    )
    decoder.head = nn.Conv2d(117 + 8 * 4, 2, 3, padding=1)
    inputs = [torch.randn(1, 117, 80, 4, dtype=torch.float64)]
    with torch.no_grad():
        expected = decoder.double().head(decoder.dense(inputs[0]))
        torch.testing.assert_close(decoder(inputs)[0], expected, rtol=0, atol=1e-13)
    assert routes_taken == ["bands"]


@pytest.mark.parametrize(
    ("kind", "name", "width"), [(PWCNetSmall, "decoder.body.2.0", 48), (PWCNetRecurrent, "encoder.1.0.1", 24)]
)
def test_a_small_network_trains_and_predicts_with_a_swapped_block(kind, name, width):
    network, frames = kind(), torch.rand(2, 1, 3, 64, 64)
    network.set_submodule(name, block := Squeeze(width, width))
    network(*frames)[-1].abs().mean().backward()
    assert block.conv.weight.grad.any()
    expected = network.eval()(*frames)
    with torch.no_grad():
        assert_same_flow(network(*frames), expected)


def test_recomputing_repeats_an_added_dropout():
    network, frames, gradients = PWCNetSmall(), torch.rand(2, 1, 3, 32, 32), []
    network.decoder.body.append(nn.Dropout())
    for recomputes in (False, True):
        network.recomputes_activations = recomputes
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(network(*frames)[-1].abs().mean(), network.parameters()))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_a_subclass_s_forward_is_given_frames_along_a_video():
    class Reversed(PWCNetSmall):
        def forward(self, first, second):
            return super().forward(second.flip(1), first.flip(1))

    network, frames = Reversed(), moving_frames(2)
    np.testing.assert_array_equal(SequencePredictor(network)(*frames), network.predict(*frames))


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_global_hook_sees_every_layer(pwcnet, device, request):
    if device == "gpu":
        request.getfixturevalue("as_on_a_gpu")
    seen = set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        pwcnet.predict(*moving_frames(2))
    assert seen == {module for module in pwcnet.modules() if type(module) is not nn.ModuleList}


def test_hooks_see_whole_contiguous_maps_of_both_frames_and_steer_the_flow(pwcnet):
    frames, seen = torch.rand(2, 1, 3, 192, 64), []
    with torch.no_grad():
        expected = pwcnet.eval()(*frames) + 20
        pwcnet.pyramid[1].register_forward_hook(lambda *given: seen.append(given[2].view(2, -1).shape))
        pwcnet.decoders[-1].dense.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape))
        pwcnet.context.register_forward_hook(lambda *given: given[2] + 1)
        assert_same_flow(pwcnet(*frames), expected)
    assert seen == [(2, 32 * 48 * 16), (1, 117, 48, 16)]


def test_what_a_hook_keeps_is_not_overwritten():
    network, kept = PWCNetRecurrent(), []
    network.decoder.body[0].register_forward_hook(lambda *given: kept.append((given[2], given[2].clone())))
    network.predict(*moving_frames(2))
    assert kept and all(torch.equal(*pair) for pair in kept)
