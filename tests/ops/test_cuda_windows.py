"""The windowed CUDA kernels, emulated, and the plans that choose them."""

import random

import pytest
import torch
from lib.gpu.searches import NETWORK_CASES
from torch.nn.functional import pad

from flowtrain.ops import cuda_plan, reference
from flowtrain.ops.search import Search
from tests.ops.harness import emulated
from tests.ops.test_correlation import LAYOUTS

WRITABLE = [
    *[torch.clone, LAYOUTS["channels_last"]] * 4,
    *(LAYOUTS[name] for name in ("permute", "cat", "slice", "misaligned")),
    lambda one: LAYOUTS["channels_last"](pad(one, [0, 0, 0, 0, 4, 0]))[:, 4:],
    lambda one: pad(one, [4, 4])[..., 4:-4],
]
ARRANGEMENTS = [*WRITABLE, LAYOUTS["expand"], LAYOUTS["sum"]]


def run(backend, grad, first, second, search, arrange=torch.clone):
    """The result and both gradients."""
    out, *gradients = (arrange(torch.full_like(one, torch.nan)) for one in (grad, first, second))
    backend.forward(first, second, out, search)
    backend.backward(grad, first, second, *gradients, search)
    return [out, *gradients]


def random_inputs(shape, search):
    return [torch.randn(size) for size in ((shape[0], search.shifts, *shape[2:]), shape, shape)]


def check_a_random_case(backend, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    radius = draw.choice([(0, 50), (2, 22), (6, 6), (13, 2), (11, 11)])
    dilation = tuple(draw.choice([1, 1, 1, 2, 2, 2, 3, 4]) for _ in range(2))
    search = Search(tuple(draw.randint(0, most) for most in radius), dilation, mean=draw.random() < 0.5)
    # Multiples of four move as vectors.
    channels, width = (draw.choice([draw.randint(1, n), 4 * draw.randint(1, n // 4)]) for n in (40, 80))
    shape = draw.choice([1, 1, 2]), channels, draw.randint(1, 10), width
    dtype = draw.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16])
    inputs = [draw.choice(ARRANGEMENTS)(one.to(dtype)) for one in random_inputs(shape, search)]
    actual = run(backend, *inputs, search, lambda one: draw.choice(WRITABLE)(one.contiguous()))
    expected = run(reference, *(one.double() for one in inputs), search)
    for got, due in zip(actual, expected, strict=True):
        # The error of a sum in float32 follows the size of its terms, and not its own.
        limits = {"rtol": torch.finfo(dtype).eps, "atol": 1e-5 * max(1, due.abs().max().item())}
        torch.testing.assert_close(got.double(), due, **limits, msg=f"{seed}: {shape}, {search}, {dtype}")


@pytest.fixture
def windowed(emulator):
    return emulated(emulator, "windowed")


@pytest.mark.parametrize("seeds", [range(16), pytest.param(range(16, 300), marks=pytest.mark.slow)])
def test_random_searches_shapes_and_layouts_match_the_reference(windowed, seeds):
    for seed in seeds:
        check_a_random_case(windowed, seed)


@pytest.mark.parametrize("search", [Search((1, 5), (2, 2)), Search((0, 14)), Search((2, 1), (1, 3))], ids=str)
@pytest.mark.parametrize("spoiled", [1, 2])
def test_an_infinity_spoils_only_the_windows_that_hold_it(windowed, search, spoiled):
    inputs = random_inputs((1, 2, 5, 48), search)
    inputs[spoiled][0, 1, 2, 21] = torch.inf
    results = (run(backend, *inputs, search) for backend in (windowed, reference))
    torch.testing.assert_close(*([one.isfinite() for one in result] for result in results))


def test_a_sample_has_the_same_bits_in_any_batch_and_layout_and_with_one_gradient(windowed):
    search = Search((1, 6), (2, 2))
    inputs = random_inputs((2, 36, 3, 12), search)
    expected = [one[1:] for one in run(windowed, *inputs, search)]
    alone = [LAYOUTS["channels_last"](one[1:]) for one in inputs]
    torch.testing.assert_close(run(windowed, *alone, search), expected, rtol=0, atol=0)
    gradients = [torch.empty_like(one) for one in alone[1:]]
    windowed.backward(*alone, gradients[0], None, search)
    windowed.backward(*alone, None, gradients[1], search)
    torch.testing.assert_close(gradients, expected[1:], rtol=0, atol=0)


def planned(shape, search, dtype=torch.float32, arrange=torch.clone):
    sizes = shape, (shape[0], search.shifts, *shape[2:])
    features, volume = (arrange(torch.empty(size, dtype=dtype, device="meta")) for size in sizes)
    tensors = {"forward": (features, features, volume), "backward": (volume, *[features] * 4)}
    return [cuda_plan.plan(direction, given, search) for direction, given in tensors.items()]


@pytest.mark.parametrize("name", NETWORK_CASES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_searches_that_networks_use_get_a_tiled_kernel_that_fills_a_gpu(name, dtype):
    case = NETWORK_CASES[name]
    most_bytes = {kernel.name: kernel.shared_bytes for kernel in cuda_plan.kernels(dtype)}
    for arrange in (torch.clone, LAYOUTS["channels_last"], LAYOUTS["slice"]):
        for kernel, grid, _ in planned((8, *case.shape[1:]), case.search, dtype, arrange):
            assert kernel.name.startswith("tiled" if name == "LiteFlowNet" else "windowed")
            assert kernel.shared_bytes <= most_bytes[kernel.name] <= 48 << 10
            assert grid >= 256


@pytest.mark.parametrize(
    ("size", "search"),
    [((12, 14), Search((10, 10))), ((64, 64), Search((1, 1), (32, 32))), ((64, 64), Search((2**14, 2**14)))],
    ids=["small image", "tiny phases", "past 32 bits"],
)
def test_the_general_kernel_takes_what_tiles_do_not_suit(size, search):
    for arrange in (torch.clone, LAYOUTS["channels_last"]):
        launches = planned((1, 8, *size), search, arrange=arrange)
        assert all(launch.kernel.name.startswith("general") for launch in launches)


@pytest.mark.parametrize(
    ("dilation", "if_contiguous"), [(3, "windowed"), (8, "windowed"), (5, "general"), (16, "general")]
)
def test_a_large_dilation_is_windowed_only_where_a_pixels_channels_lie_together(dilation, if_contiguous):
    shape, search = (1, 32, 128, 512), Search(dilation=(dilation, dilation))
    for arrange, family in ((torch.clone, if_contiguous), (LAYOUTS["channels_last"], "windowed")):
        launches = planned(shape, search, arrange=arrange)
        assert all(launch.kernel.name.startswith(family) for launch in launches)
