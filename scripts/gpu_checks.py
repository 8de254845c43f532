"""The steps of check_gpu.py that check results. Each raises if they are wrong."""

from functools import partial

import torch
from correlation_layers import LAYOUTS, SHAPES, both_passes, random_inputs

from flowtrain import correlation
from flowtrain.ops import cuda
from flowtrain.ops.sources import ELEMENT_TYPES
from flowtrain.ops.verification import Case, verify_case

GPU = torch.device("cuda", 0)
assert_same_bits = partial(torch.testing.assert_close, rtol=0, atol=0, check_device=False)


def first_use() -> None:
    """Small inputs that reach every kernel, for compute-sanitizer to watch."""
    for dtype in ELEMENT_TYPES:
        cuda.kernels(GPU.index, dtype)


def parity() -> None:
    cases = [Case((1, *shape), layout=layout) for shape in SHAPES for layout in LAYOUTS]
    cases += [Case((1, 16, 24, 32), radius=10, dilation=2), Case((2, 3, 1, 1))]
    for dtype in ELEMENT_TYPES:
        for case in cases:
            verify_case(cuda.forward, cuda.backward, GPU, dtype, case)
        print(f"{dtype}: {len(cases)} cases match the reference")

    pair = random_inputs((2, 4, 10, 10), GPU, torch.float64)[:2]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        check(correlation, pair, fast_mode=True)

    inputs = random_inputs((2, *SHAPES[0]), GPU)
    expected = both_passes(correlation, *inputs)
    for index in range(torch.cuda.device_count()):  # while GPU 0 stays the current device
        moved = [tensor.to(torch.device("cuda", index)) for tensor in inputs]
        assert_same_bits(both_passes(correlation, *moved), expected)
    print(f"gradcheck and gradgradcheck pass, and {torch.cuda.device_count()} GPU(s) repeat the same bits")


def side_stream() -> None:
    """The inputs arrive late on the stream, so a launch on any other stream would read zeros."""
    for shape in (SHAPES[0], SHAPES[-1]):
        first, second, grad = random_inputs((2, *shape), GPU)
        expected = both_passes(correlation, first, second, grad)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            pair = arrive_late(first).requires_grad_(), arrive_late(second).requires_grad_()
            out = correlation(*pair)
            actual = [out.detach(), *torch.autograd.grad(out, pair, arrive_late(grad))]
        torch.cuda.synchronize()
        assert_same_bits(actual, expected)
    print("both passes wait for their stream")


def arrive_late(tensor: torch.Tensor) -> torch.Tensor:
    late = torch.zeros_like(tensor)
    torch.cuda._sleep(200_000_000)  # in clock cycles
    return late.copy_(tensor.detach())


def graph_capture() -> None:
    for shape in (SHAPES[0], SHAPES[-1]):
        held, fresh = (random_inputs((2, *shape), GPU) for _ in range(2))
        expected = both_passes(correlation, *fresh)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            actual = both_passes(correlation, *held)
        for tensor, values in zip(held, fresh, strict=True):
            tensor.detach().copy_(values.detach())
        graph.replay()
        assert_same_bits(actual, expected)
    print("a captured graph replays both passes on new values")


def past_32_bits() -> None:
    """Results of 2.2 billion elements, from the tiled and from the general kernels. Needs 10 GB."""
    for dilation in (1, 2):
        first, second, _ = random_inputs((1, 4, 512, 512), GPU, torch.float16)
        results = []
        for batch in (1, 104):
            pair = first.expand(batch, -1, -1, -1), second.expand(batch, -1, -1, -1)
            out = correlation(*pair, dilation=dilation)
            results.append([t[-1].detach().clone() for t in (out, *torch.autograd.grad(out, pair, out))])
        assert_same_bits(*results)
    print(f"the last of {out.numel():,} elements are right")
