import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowtrain import FlowtrainError, correlation
from flowtrain.ops.reference import cost_volume

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_backend = pytest.mark.parametrize(
    "backend", ["cpu", "reference", pytest.param("cuda", marks=needs_gpu)]
)


def inputs(backend, shape, dtype=torch.float64):
    device = "cuda" if backend == "cuda" else "cpu"
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for _ in range(2)]


def assert_matches_slices(first, second, radius, dilation, backend):
    actual = correlation(first, second, radius, dilation, backend)
    expected = cost_volume(first, second, radius, dilation)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, (first, second), grad) for out in (actual, expected))
    )


@every_backend
def test_each_channel_is_the_documented_shift(backend):
    first, second = inputs(backend, (1, 3, 5, 6))
    out = correlation(first, second, radius=1, dilation=2, backend=backend)
    for dy, dx, y, x in itertools.product((-1, 0, 1), (-1, 0, 1), range(5), range(6)):
        inside = 0 <= y + 2 * dy < 5 and 0 <= x + 2 * dx < 6
        expected = (first[0, :, y, x] * second[0, :, y + 2 * dy, x + 2 * dx]).mean().item() if inside else 0
        assert out[0, (dy + 1) * 3 + dx + 1, y, x].item() == pytest.approx(expected)


@every_backend
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 19), st.integers(1, 13), st.integers(1, 35)),
    radius=st.integers(0, 6),
    dilation=st.integers(1, 3),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_values_and_gradients_match_the_slice_loop(backend, shape, radius, dilation, dtype):
    assert_matches_slices(*inputs(backend, shape, dtype), radius, dilation, backend)


@every_backend
def test_gradients_match_finite_differences(backend):
    assert torch.autograd.gradcheck(
        lambda a, b: correlation(a, b, 2, 1, backend), inputs(backend, (1, 2, 4, 5))
    )


@every_backend
@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.contiguous(memory_format=torch.channels_last),
        lambda t: t.transpose(2, 3),
        lambda t: t[:, 1:, ::2, 1:],
        lambda t: t[:1, :, :, :1].expand(2, -1, -1, 9),
    ],
)
def test_any_strides_work(backend, view):
    assert_matches_slices(*map(view, inputs(backend, (2, 5, 9, 11))), 4, 1, backend)


@every_backend
@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone_from_a_broadcast_sum(backend, wanted):
    pair = inputs(backend, (2, 3, 6, 7))
    pair[1 - wanted].requires_grad_(False)
    sums = correlation(*pair, backend=backend).sum(), cost_volume(*pair, 4, 1).sum()
    torch.testing.assert_close(*(torch.autograd.grad(total, pair[wanted]) for total in sums))


@every_backend
def test_an_empty_batch_works(backend):
    first, second = inputs(backend, (0, 3, 4, 4))
    out = correlation(first, second, backend=backend)
    out.sum().backward()
    assert out.shape == (0, 81, 4, 4)
    assert first.grad.shape == first.shape


@every_backend
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_accumulate_in_float32(backend, dtype):
    first, second = inputs(backend, (1, 196, 4, 4), dtype)
    expected = cost_volume(first.double(), second.double(), 4, 1).to(dtype)
    torch.testing.assert_close(correlation(first, second, backend=backend), expected)


def test_the_thread_count_changes_no_bit():
    first, second = inputs("cpu", (2, 10, 11, 20), torch.float32)
    results, before = [], torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        out = correlation(first, second)
        results.append((out, *torch.autograd.grad(out, (first, second), out)))
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_the_op_is_registered_whole():
    report = torch.library.opcheck(
        torch.ops.flowtrain.correlation, (*inputs("cpu", (1, 2, 4, 5)), 1, 1, "cpu")
    )
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_raises_instead_of_giving_zero():
    pair = tuple(tensor.detach() for tensor in inputs("cpu", (1, 2, 4, 5)))
    with pytest.raises(NotImplementedError):
        torch.func.jvp(correlation, pair, pair)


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
