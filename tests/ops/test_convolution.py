import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import conv2d, leaky_relu

from flowtrain.ops import convolution, winograd
from flowtrain.ops.convolution import allowing_winograd
from flowtrain.ops.layers import Conv

CONV = Conv(9, 5)


def convolve(features, weight, bias):
    """Through the layer, which chooses the route."""
    return torch.func.functional_call(CONV, {"weight": weight, "bias": bias}, features)


def assert_near(actual, expected):
    assert (actual.double() - expected).norm() <= 1e-5 * (1 + expected.norm())


def inside_a_buffer(shape):
    """A slice, with NaN all round it that must be neither read nor written."""
    batch, channels, height, width = shape
    buffer = torch.full((batch, height + 2, width + 2, channels + 5), torch.nan).permute(0, 3, 1, 2)
    return buffer, buffer[:, 3:-2, 1:-1, 1:-1].normal_()


@given(*[st.integers(1, most) for most in (3, 37, 37, 21, 21, 5)], st.sampled_from([3, 96]))
def test_the_three_passes_match_float64(batch, inputs, outputs, height, width, dilation, chunk):
    torch.manual_seed(0)
    (_, features), (_, grad) = (inside_a_buffer((batch, n, height, width)) for n in (inputs, outputs))
    (out_buffer, out), (sum_buffer, summed) = (inside_a_buffer(one.shape) for one in (grad, features))
    weight, bias, before = torch.randn(outputs, inputs, 3, 3), torch.randn(outputs), summed.clone()
    exact = [tensor.double().requires_grad_() for tensor in (features, weight)]
    expected = conv2d(*exact, bias.double(), padding=dilation, dilation=dilation)
    of_input, of_weight = torch.autograd.grad(expected, exact, grad.double())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_SCRATCH_BYTES", 0)
        patch.setattr(winograd, "_FEWEST_TILES", chunk)
        winograd.forward(features, weight, bias, dilation, out, slope=0.5)
        winograd.input_gradient(grad, weight, dilation, summed, adds=True)
        assert_near(winograd.weight_gradient(grad, features, dilation), of_weight)
    assert_near(out, leaky_relu(expected, 0.5))
    assert_near(summed, of_input + before)
    assert [int(one.isfinite().sum()) for one in (out_buffer, sum_buffer)] == [out.numel(), summed.numel()]


@pytest.fixture
def layer():
    tensors = [torch.randn(shape, requires_grad=True) for shape in [(2, 9, 16, 20), (5, 9, 3, 3), (5,)]]
    tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
    assert "Winograd" in convolve(*tensors).grad_fn.name()
    return tensors


def both_ways(function):
    with allowing_winograd(False):
        expected = function()
    torch.testing.assert_close(
        function(), expected, rtol=1e-3, atol=1e-3 * float(expected[0].detach().abs().max())
    )


def test_it_is_differentiable_twice(layer):
    def second_order():
        first = torch.autograd.grad(convolve(*layer).pow(3).sum(), layer, create_graph=True)
        return torch.autograd.grad(sum(one.square().sum() for one in first), layer)

    both_ways(second_order)


def test_transforms_and_batched_gradients_still_work(layer):
    features, weight, bias = layer
    upstream = torch.randn(3, 2, 5, 16, 20)
    both_ways(lambda: torch.autograd.grad(convolve(*layer), layer, upstream, is_grads_batched=True))
    both_ways(lambda: torch.func.jvp(lambda x: convolve(x, weight, bias), (features,), (features,)))
    both_ways(lambda: torch.autograd.grad(convolve(features.detach(), weight, None).sum(), weight))


def test_the_thread_count_does_not_change_the_transforms_bits(layer):
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(convolve(layer[0], torch.eye(9)[:, :, None, None].expand(9, 9, 3, 3), None))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


def test_with_no_compiler_torch_convolves(layer, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(winograd, "library", winograd.library.__wrapped__)
    monkeypatch.setattr(convolution, "can_build", convolution.can_build.__wrapped__)
    with pytest.warns(UserWarning, match="torch's slower convolutions"):
        assert torch.equal(convolve(*layer), conv2d(*layer, padding=1))


def test_a_tracer_sees_the_convolution_and_a_wrong_bias_is_refused(layer):
    torch.testing.assert_close(
        make_fx(lambda *given: convolve(*given))(*layer)(*layer), conv2d(*layer, padding=1)
    )
    for bias in (layer[2].half(), layer[2][:2]):
        with pytest.raises(RuntimeError, match="bias"):
            convolve(*layer[:2], bias)


@pytest.mark.parametrize(
    "edit",
    [{"padding": (0, 0)}, {"dilation": (1, 2)}, {"dilation": 2}, {"padding": "valid"}, {"stride": (1, 2)}],
)
def test_an_edited_layer_is_run_by_torch(edit):
    layer, features = Conv(8, 4), torch.randn(1, 32, 32, 8).permute(0, 3, 1, 2)
    vars(layer).update(edit)
    assert torch.equal(layer(features), nn.Conv2d.forward(layer, features))
