"""The shared buffer's own backward pass. tests/models/test_routes.py checks whole networks on each route."""

import pytest
import torch
from torch import nn

from flowtrain.models.blocks import dense_block
from flowtrain.ops.dense import apply_heads


def features_of(block, inputs):
    """The block's result, by the shared buffer."""
    channels = sum(layer[0].out_channels for layer in block.layers) + block.layers[0][0].in_channels
    flow_head = nn.Conv2d(channels, 2, 3, padding=1, dtype=inputs[0].dtype)
    features = apply_heads(block, inputs, flow_head, nn.Identity())[1]
    assert "DenseBlock" in features.grad_fn.name()
    return features


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_it_is_differentiable_twice(check):
    block = dense_block(3, (2, 3)).double()
    inputs = [torch.randn(2, channels, 3, 4, dtype=torch.float64, requires_grad=True) for channels in (1, 2)]
    assert check(lambda *given: features_of(block, given[:2]), [*inputs, *block.parameters()], fast_mode=True)


@pytest.mark.parametrize("size", [4, 24], ids=["torch", "winograd"])
def test_backward_twice_gives_the_same_and_leaves_its_gradient_alone(size):
    block, features = dense_block(8, (4, 3)), torch.randn(1, 8, size, size, requires_grad=True)
    block.layers[0][0].weight.requires_grad_(False)
    out = features_of(block, [features])
    upstream, wanted = torch.randn_like(out), [features, block.layers[0][0].bias, block.layers[1][0].weight]
    kept = upstream.clone()
    first, second = (torch.autograd.grad(out, wanted, upstream, retain_graph=True) for _ in range(2))
    torch.testing.assert_close((second, upstream), (first, kept), rtol=0, atol=0)
    recorded = torch.autograd.grad(out, wanted, upstream, create_graph=True)
    torch.testing.assert_close(recorded, first, rtol=1e-4, atol=1e-3)


def test_inputs_that_do_not_fit_are_refused():
    with pytest.raises(RuntimeError, match="expected 3 channels of one size"):
        features_of(dense_block(3, (2,)), [torch.zeros(1, 2, 4, 4), torch.zeros(1, 1, 1, 1)])
