"""Values and gradients over seeded random arguments, against direct sums and the real sampler."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import grad, gradcheck

from flowtrain import Correlation
from flowtrain.compat import mmcv, nvidia, sniklaus
from flowtrain.compat.sampler import SpatialCorrelationSampler, spatial_correlation_sample
from tests.compat import direct_sums


def int_or_pair(draw, least, most):
    rows, columns = draw.randint(least, most), draw.randint(least, most)
    return draw.choice([least, rows, (rows, columns), (rows, columns)])


# Each returns the options, and the smallest side that the inputs may have.
def native_options(draw):
    ranges = {"radius": (0, 4), "dilation": (1, 4), "stride": (1, 4)}
    options = {name: int_or_pair(draw, *bounds) for name, bounds in ranges.items()}
    return options | {"reduction": draw.choice(["mean", "sum"])}, 1


def sniklaus_options(draw):
    return draw.choice([{}, {"intStride": draw.randint(1, 4)}]), 1


def nvidia_options(draw):
    pad, kernel, reach = draw.randint(0, 6), draw.choice([1, 1, 3, 5]), draw.randint(0, 5)
    strides = {"stride1": draw.randint(1, 4), "stride2": draw.randint(1, 3)}
    options = {"pad_size": pad, "kernel_size": kernel, "max_displacement": reach} | strides
    return options, max(1, kernel + 2 * (reach - pad))


def sampler_options(draw, search="patch_size", bounds=(1, 6)):
    ranges = {"kernel_size": (1, 4), search: bounds, "stride": (1, 4), "padding": (0, 4)}
    ranges |= {"dilation": (1, 3), "dilation_patch": (1, 3)}
    options = {name: int_or_pair(draw, *bounds) for name, bounds in ranges.items()}
    kernel, dilation, padding = (np.array(options[name]) for name in ("kernel_size", "dilation", "padding"))
    return options, max(1, int(np.max((kernel - 1) * dilation + 1 - 2 * padding)))


LAYERS = {
    "native": (Correlation, native_options),
    "sniklaus": (partial(partial, sniklaus.ModuleCorrelation()), sniklaus_options),
    "nvidia": (nvidia.Correlation, nvidia_options),
    "sampler": (SpatialCorrelationSampler, sampler_options),
    "mmcv": (mmcv.Correlation, partial(sampler_options, search="max_displacement", bounds=(0, 3))),
}


def cases(name, count):
    """Yields the options and two inputs, which are contiguous or channels_last."""
    draw = random.Random(name)
    for _ in range(count):
        options, least = LAYERS[name][1](draw)
        shape = draw.randint(1, 2), draw.randint(1, 5), least + draw.randint(0, 7), least + draw.randint(0, 9)
        layouts = draw.choices([torch.contiguous_format, torch.channels_last], k=2)
        pair = [torch.randn(shape, dtype=torch.float64).to(memory_format=layout) for layout in layouts]
        yield options, [tensor.requires_grad_() for tensor in pair]


def assert_equal_with_gradients(actual, expected, pair, options):
    assert actual.shape == expected.shape and actual.is_contiguous(), options
    upstream = torch.randn(expected.shape, dtype=expected.dtype)
    results = [(out, *grad(out, pair, upstream)) for out in (actual, expected)]
    torch.testing.assert_close(*results, rtol=0, atol=1e-12, msg=lambda text: f"{options}: {text}")


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_equals_its_direct_sum(name, count):
    for options, pair in cases(name, count):
        expected = getattr(direct_sums, name)(*pair, **options)
        assert_equal_with_gradients(LAYERS[name][0](**options)(*pair), expected, pair, options)


def test_the_sampler_equals_the_real_one():
    real = pytest.importorskip("spatial_correlation_sampler", reason="scripts/build_sampler.sh builds it")
    for options, pair in cases("sampler", 1000):
        expected = real.spatial_correlation_sample(*(tensor.contiguous() for tensor in pair), **options)
        assert_equal_with_gradients(spatial_correlation_sample(*pair, **options), expected, pair, options)


@pytest.mark.parametrize("is_fast", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LAYERS)
def test_gradients_match_finite_differences(name, is_fast):
    for options, pair in cases(name, 5):
        assert gradcheck(LAYERS[name][0](**options), pair, fast_mode=is_fast), options


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_window_of_half_values_is_summed_in_float32(dtype):
    """Its sum is past float16's range, and in bfloat16 each addition would round."""
    features = torch.full((1, 2, 9, 9), 101.0, dtype=dtype)
    out = nvidia.Correlation(kernel_size=9)(features, features)
    assert out.dtype == dtype and out.item() == torch.tensor(101.0**2).to(dtype).item()
