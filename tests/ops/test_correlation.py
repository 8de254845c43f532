"""The values, on every backend. test_autograd.py has the rest of the contract."""

import itertools

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flowtrain import FlowtrainError, correlation
from flowtrain.ops.backends import IMPLEMENTATIONS
from flowtrain.ops.reference import cost_volume
from flowtrain.ops.search import Search
from tests.ops.harness import inputs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def assert_matches_slices(first, second, radius, dilation, backend):
    actual = correlation(first, second, radius, dilation, backend)
    expected = cost_volume(first, second, radius, dilation)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, (first, second), grad) for out in (actual, expected))
    )


def test_each_channel_is_the_documented_shift(backend):
    first, second = inputs(backend, (1, 3, 5, 6))
    out = correlation(first, second, radius=1, dilation=2, backend=backend)
    for dy, dx, y, x in itertools.product((-1, 0, 1), (-1, 0, 1), range(5), range(6)):
        inside = 0 <= y + 2 * dy < 5 and 0 <= x + 2 * dx < 6
        expected = (first[0, :, y, x] * second[0, :, y + 2 * dy, x + 2 * dx]).mean().item() if inside else 0
        assert out[0, (dy + 1) * 3 + dx + 1, y, x].item() == pytest.approx(expected)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 19), st.integers(1, 13), st.integers(1, 35)),
    radius=st.integers(0, 6),
    dilation=st.integers(1, 3),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_values_and_gradients_match_the_slice_loop(backend, shape, radius, dilation, dtype):
    assert_matches_slices(*inputs(backend, shape, dtype), radius, dilation, backend)


@pytest.mark.parametrize(
    ("shape", "radius", "dilation"),
    [
        ((1, 3, 23, 26), 10, 2),  # FlowNetC
        ((2, 3, 1, 1), 4, 1),
        ((2, 1, 1, 1), 0, 1),
        ((1, 2, 4, 517), 4, 1),  # several CPU strips
        ((1, 2, 3, 1025), 1, 2),
        ((1, 70, 9, 8), 4, 1),  # several CUDA blocks of channels
        ((1, 2, 5, 6), 2, 5),
    ],
)
def test_awkward_sizes_work(backend, shape, radius, dilation):
    assert_matches_slices(*inputs(backend, shape, torch.float32), radius, dilation, backend)


def test_a_dilation_past_the_image_leaves_only_the_centre(backend):
    first, second = inputs(backend, (1, 3, 4, 5))
    expected = torch.zeros_like(first[:, :1]).repeat(1, 9, 1, 1)
    expected[:, 4] = (first * second).mean(1)
    torch.testing.assert_close(correlation(first, second, 1, 2**62, backend), expected)


def misaligned(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


# Each keeps the shape.
LAYOUTS = {
    "channels_last": lambda t: t.contiguous(memory_format=torch.channels_last),
    "permute": lambda t: t.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "cat": lambda t: torch.cat([t[:, :1], t], 1)[:, 1:],
    "cat_channels_last": lambda t: LAYOUTS["channels_last"](torch.cat([t[:, :3], t], 1))[:, 3:],
    "slice": lambda t: t.repeat_interleave(2, 2).repeat_interleave(2, 3)[:, :, ::2, 1::2],
    "crop": lambda t: torch.cat([t, t], 3)[..., 4 : 4 + t.shape[3]],
    "expand": lambda t: t[:1, :, :, :1].expand_as(t),
    "sum": lambda t: t[:1, :1, :1, :1].expand_as(t),
    "misaligned": misaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("moved", [(0, 1, 2), (0,), (2,)], ids=["all", "first", "grad"])
def test_any_layout_is_read_in_place_and_with_no_warning(backend, layout, moved):
    tensors = inputs(backend, (2, 8, 9, 12), torch.float32)
    tensors.append(torch.randn(2, 81, 9, 12, device=tensors[0].device))
    *pair, grad = (layout(tensor) if n in moved else tensor for n, tensor in enumerate(tensors))
    outs = correlation(*pair, backend=backend), cost_volume(*pair, 4, 1)
    torch.testing.assert_close(*((out, *torch.autograd.grad(out, pair, grad)) for out in outs))


@pytest.mark.parametrize("radius", [0, 3, 4])
def test_gradients_take_their_inputs_layout_and_the_result_the_one_asked_for(backend, radius):
    first, second = inputs(backend, (2, 8, 5, 35), torch.float32)
    first = LAYOUTS["channels_last"](first)
    plain, out = (correlation(first, second, radius, 1, backend, channels_last=on) for on in (False, True))
    assert plain.is_contiguous()
    assert out.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(out, plain)
    gradients = torch.autograd.grad(out, (first, second), out)
    assert [gradient.stride() for gradient in gradients] == [first.stride(), second.stride()]


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("reach", [2**31, 2**32])
def test_offsets_past_32_bits_work(backend, axis, reach):
    """The tensors interleave in one storage, whose pages are never touched but for a few."""
    device = inputs(backend, (1,))[0].device
    try:
        storage = torch.empty(2 * reach + 2**16, dtype=torch.bfloat16, device=device)
    except RuntimeError:
        pytest.skip("this machine cannot reserve that much memory")

    def spread(values, slot):
        strides = list(values.stride())
        strides[axis] = (reach // (values.shape[axis] - 1) // 8192 + 1) * 8192
        return storage.as_strided(values.shape, strides, slot * 1024).copy_(values)

    shapes = [(2, 9, 4, 8)] * 2 + [(2, 4, 4, 8)] * 4
    dense = [torch.randn(shape, device=device).bfloat16() for shape in shapes]
    wide = [spread(values, slot) for slot, values in enumerate(dense)]
    for out, grad, first, second, *gradients in (dense, wide):
        IMPLEMENTATIONS[backend].forward(first, second, out, Search((1, 1)))
        IMPLEMENTATIONS[backend].backward(grad, first, second, *gradients, Search((1, 1)))
    torch.testing.assert_close(wide, dense)


@pytest.mark.parametrize("radius", [2, 4])
def test_an_infinity_spoils_only_the_windows_that_hold_it(backend, radius):
    first, second = inputs(backend, (1, 3, 12, 16), torch.float32)
    with torch.no_grad():
        second[0, 1, 5, 15] = torch.inf
    outs = correlation(first, second, radius, 1, backend), cost_volume(first, second, radius, 1)
    results = [(out, *torch.autograd.grad(out, (first, second), torch.ones_like(out))) for out in outs]
    torch.testing.assert_close(*([tensor.isfinite() for tensor in result] for result in results))


def test_an_empty_batch_works(backend):
    first, second = inputs(backend, (0, 3, 4, 4))
    out = correlation(first, second, backend=backend)
    out.sum().backward()
    assert out.shape == (0, 81, 4, 4)
    assert first.grad.shape == first.shape


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_accumulate_in_float32(backend, dtype):
    pair = inputs(backend, (1, 196, 4, 4), dtype)
    actual, expected = correlation(*pair, backend=backend), cost_volume(*(t.double() for t in pair), 4, 1)
    torch.testing.assert_close(actual, expected.to(dtype))
    grad = torch.randn_like(actual)
    torch.testing.assert_close(*(torch.autograd.grad(out, pair, grad) for out in (actual, expected)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("factor", [1, 1.5, 0.3, 700])
def test_every_half_value_is_read_and_rounded_as_torch_does(dtype, factor):
    """The emulator shares these conversions. The products cover ties, subnormals, overflow and NaN."""
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(1, 1, 256, 256)
    factors = torch.full_like(values, factor)
    expected = (values.float() * factors.float()).to(dtype)
    torch.testing.assert_close(correlation(values, factors, 0), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_chooses_the_type_as_for_a_convolution(backend, dtype):
    first, second = inputs(backend, (1, 3, 4, 4), torch.float32)
    with torch.autocast(first.device.type, dtype):
        plain, mixed = (correlation(given, second, backend=backend) for given in (first, first.to(dtype)))
        assert correlation(first.double(), second.double(), backend=backend).dtype == torch.float64
    expected = correlation(first.to(dtype), second.to(dtype), backend=backend)
    torch.testing.assert_close([plain, mixed], [expected] * 2, rtol=0, atol=0)
    assert torch.autograd.grad(plain.sum(), first)[0].dtype == torch.float32


def test_a_sample_has_the_same_bits_on_every_run_and_in_any_batch(backend):
    def run(*pair):
        out = correlation(*pair, backend=backend)
        return [tensor[:1] for tensor in (out, *torch.autograd.grad(out, pair, out))]

    first, second = inputs(backend, (3, 10, 9, 12), torch.float32)
    expected = run(first, second)
    torch.testing.assert_close(
        [run(first, second), run(first[:1], second[:1])], [expected] * 2, rtol=0, atol=0
    )


def test_the_thread_count_changes_no_bit():
    first, second = inputs("cpu", (2, 10, 11, 20), torch.float32)
    results, before = [], torch.get_num_threads()
    for threads in (1, 3, 16):
        torch.set_num_threads(threads)
        out = correlation(first, second)
        results.append((out, *torch.autograd.grad(out, (first, second), out)))
    torch.set_num_threads(before)
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (torch.zeros(1, 2, 4, 5), {}, "one shape"),
        (torch.zeros(1, 2, 4, 4).double(), {}, "floating-point type"),
        (torch.zeros(1, 2, 4, 4, device="meta"), {}, "one device"),
        (torch.zeros(1, 2, 4, 4), {"radius": -1}, "radius >= 0"),
        (torch.zeros(1, 2, 4, 4), {"backend": "fast"}, "'fast'"),
    ],
)
def test_bad_arguments_are_named(second, options, message):
    with pytest.raises(ValueError, match=message):
        correlation(torch.zeros(1, 2, 4, 4), second, **options)


def test_a_backend_for_another_device_is_an_error():
    with pytest.raises(FlowtrainError, match="'cuda' correlation backend cannot run"):
        correlation(*inputs("cpu", (1, 2, 4, 4)), backend="cuda")


@pytest.mark.parametrize("dtype", [torch.int32, torch.complex64, torch.float8_e5m2])
def test_a_type_with_no_kernel_is_named(dtype):
    with pytest.raises(ValueError, match=str(dtype)):
        correlation(*torch.zeros(2, 1, 2, 4, 4, dtype=dtype))


@pytest.mark.parametrize("grad", [torch.zeros(1, 9, 4, 4), torch.zeros(1, 81, 4, 4).half()])
def test_the_backward_op_refuses_a_gradient_that_it_would_read_past(grad):
    with pytest.raises(ValueError, match=r"gradient like the result.*\(1, 81, 4, 4\)"):
        torch.ops.flowtrain.correlation_backward(grad, *torch.zeros(2, 1, 2, 4, 4), 4, 1, "cpu", [True, True])
