"""The layer's contract with autograd and the compiler, on every backend."""

from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

from flowtrain import correlation
from flowtrain.ops.backends import IMPLEMENTATIONS
from flowtrain.ops.reference import cost_volume
from tests.ops.harness import inputs, needs_gpu

SHAPE = (1, 2, 4, 5)
# For what lies above the choice of a backend, and so is the same for all of them.
ONE_BACKEND_A_DEVICE = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_derivatives_match_finite_differences(backend, check):
    assert check(partial(correlation, radius=1, backend=backend), inputs(backend, (1, 2, 2, 2)))
    assert check(partial(correlation, backend=backend), inputs(backend, (2, 3, 5, 6)), fast_mode=True)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_so_do_those_of_a_sum_over_a_rectangular_search(backend, check):
    layer = partial(correlation, radius=(1, 2), dilation=(2, 1), backend=backend, reduction="sum")
    assert check(layer, inputs(backend, SHAPE), fast_mode=True)


@pytest.mark.slow
def test_the_whole_jacobian_matches_finite_differences():
    assert gradcheck(correlation, inputs("cpu", (2, 4, 10, 10)))


@pytest.mark.parametrize("wanted", [(0, 1), (0,), (1,)])
def test_derivatives_of_the_fourth_order_match_the_slice_loop(backend, wanted):
    pair = inputs(backend, SHAPE)
    variables = [pair[n] for n in wanted]
    for n, tensor in enumerate(pair):
        tensor.requires_grad_(n in wanted)

    def derivatives(layer):
        tensors = [layer(*pair, 2, 2)]
        for _ in range(4):
            tensors = grad(sum(tensor.sin().mean() for tensor in tensors), variables, create_graph=True)
        return tensors

    actual, expected = derivatives(partial(correlation, backend=backend)), derivatives(cost_volume)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=0)


def test_a_second_backward_needs_retain_graph(backend):
    pair = inputs(backend, SHAPE, torch.float32)
    out = correlation(*pair, backend=backend)
    upstream = torch.randn_like(out)
    kept = grad(out, pair, upstream, retain_graph=True)
    torch.testing.assert_close(grad(out, pair, upstream), kept, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="retain_graph"):
        grad(out, pair, upstream)


@pytest.mark.parametrize("changed", [0, 1])
def test_changing_a_saved_input_raises(backend, changed):
    pair = [tensor.clone() for tensor in inputs(backend, SHAPE)]
    out = correlation(*pair, backend=backend)
    pair[changed].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_the_result_may_be_changed_in_place(backend):
    pair = inputs(backend, SHAPE)
    outs = correlation(*pair, backend=backend).relu_(), cost_volume(*pair, 4, 1).relu()
    torch.testing.assert_close(*(grad(out.sum(), pair) for out in outs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_only_the_inputs_themselves_are_saved(backend, dtype):
    pair, saved = [tensor.transpose(2, 3) for tensor in inputs(backend, SHAPE, dtype)], []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        correlation(*pair, backend=backend)
    assert [tensor.data_ptr() for tensor in saved] == [tensor.data_ptr() for tensor in pair]


@pytest.mark.parametrize("wanted", [0, 1])
def test_only_a_needed_gradient_is_computed(backend, wanted, monkeypatch):
    monkeypatch.setitem(IMPLEMENTATIONS, backend, spy := Mock(wraps=IMPLEMENTATIONS[backend]))
    pair = inputs(backend, (2, 3, 6, 7), torch.float32)
    pair[1 - wanted].requires_grad_(False)
    sums = correlation(*pair, backend=backend).sum(), cost_volume(*pair, 4, 1).sum()
    torch.testing.assert_close(*(grad(total, pair[wanted]) for total in sums))
    spy.backward.assert_called_once()
    assert spy.backward.call_args.args[3:5][1 - wanted] is None


@pytest.mark.parametrize("autocast", [False, True])
def test_a_profile_names_each_pass_once(autocast):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with torch.autocast("cpu", enabled=autocast):
            out = correlation(*inputs("cpu", SHAPE, torch.float32))
        out.sum().backward()
    names = [event.name for event in profile.events() if event.name.startswith("flowtrain")]
    assert names == ["flowtrain::correlation", "flowtrain::correlation_backward"]


def nested_func_grad(layer, first, second):
    def slope(x):
        return torch.func.grad(lambda y: layer(x, y).sin().sum())(second)

    return torch.func.grad(lambda x: slope(x).sin().sum())(first)


def autograd_inside_func_grad(layer, first, second):
    return torch.func.grad(lambda x: (grad(layer(x, second).sin().sum(), x)[0] * x).sum())(first)


def jacrev(layer, first, second):
    return torch.func.jacrev(layer, (0, 1))(first, second)


def vmap(layer, first, second):
    return torch.func.vmap(layer)(torch.stack([first, second]), torch.stack([second, second]))


def through_a_vectorised_jacobian(layer, first, second):
    jacobian = torch.autograd.functional.jacobian(layer, (first, second), create_graph=True, vectorize=True)
    return grad(jacobian[0].square().sum() + second.sum(), second)


def backward_in_a_compiled_function(layer, first, second):
    leaf = first.detach().requires_grad_()
    torch.compiler.reset()
    torch.compile(lambda out: out.sin().sum().backward(), backend="aot_eager")(layer(leaf, second))
    return leaf.grad


def func_grad_under_autocast(layer, first, second):
    with torch.autocast(first.device.type, torch.bfloat16):
        return torch.func.grad(lambda x: layer(x, torch.ones_like(x)).sum())(first.float())


def checkpointed(layer, first, second):
    return grad(checkpoint(layer, first, second, use_reentrant=False).sin().sum(), (first, second))


@pytest.mark.filterwarnings("ignore")  # torch's own, on batching rules and tracing
@pytest.mark.parametrize(
    "use",
    [
        nested_func_grad,
        autograd_inside_func_grad,
        jacrev,
        vmap,
        through_a_vectorised_jacobian,
        backward_in_a_compiled_function,
        func_grad_under_autocast,
        checkpointed,
    ],
)
@ONE_BACKEND_A_DEVICE
def test_other_uses_of_autograd_match_the_slice_loop(backend, use):
    pair = inputs(backend, (1, 2, 2, 3))
    layers = partial(correlation, backend=backend), cost_volume
    torch.testing.assert_close(*(use(partial(layer, radius=1, dilation=1), *pair) for layer in layers))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("layer", [correlation, torch.ops.flowtrain.correlation], ids=["function", "op"])
def test_forward_mode_raises_instead_of_giving_zero(backend, layer):
    first, second = (tensor.detach() for tensor in inputs(backend, SHAPE))
    with pytest.raises(RuntimeError):
        torch.func.jvp(lambda x: layer(x, second, 1, 1, backend), (first,), (first,))
    with forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match="jvp"):
            layer(forward_ad.make_dual(first, second), second, 1, 1, backend)
        out = layer(first.requires_grad_(), second, 1, 1, backend)
        with pytest.raises(NotImplementedError, match="jvp"):
            grad(out, first, forward_ad.make_dual(out.detach(), torch.ones_like(out)))


@pytest.mark.parametrize("channels_last", [False, True])
@ONE_BACKEND_A_DEVICE
def test_both_ops_are_registered_whole(backend, channels_last):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    pair = [
        t.detach().to(memory_format=layout).requires_grad_() for t in inputs(backend, SHAPE, torch.float32)
    ]
    upstream = inputs(backend, (1, 9, 4, 5), torch.float32)[0]
    for op, arguments in (
        (torch.ops.flowtrain.correlation, (*pair, 1, 1, backend, channels_last)),
        (torch.ops.flowtrain.correlation_backward, (upstream, *pair, 1, 1, backend, [True, channels_last])),
    ):
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@ONE_BACKEND_A_DEVICE
def test_it_compiles_whole_for_any_size(backend, compiler, autocast):
    def layer(first, second):
        with torch.autocast(first.device.type, torch.bfloat16, enabled=autocast):
            return correlation(first, second.contiguous(memory_format=torch.channels_last), backend=backend)

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=compiler)
    for shape in ((2, 3, 4, 5), (3, 4, 6, 8)):
        pair = inputs(backend, shape, torch.float32)
        outs = compiled(*pair), layer(*pair)
        torch.testing.assert_close(*((out, *grad(out, pair, out.detach())) for out in outs))
