"""The layers take the calls that users' code makes, and name what is wrong with a call."""

from functools import partial

import numpy as np
import pytest
import torch
from omegaconf import ListConfig

from flowtrain import Correlation, correlation
from flowtrain.compat import mmcv, nvidia, sniklaus
from flowtrain.compat.sampler import SpatialCorrelationSampler, spatial_correlation_sample
from tests.compat import direct_sums


@pytest.fixture
def pair():
    return torch.randn(2, 2, 3, 6, 7).unbind()


@pytest.mark.parametrize(
    "names", [("tenOne", "tenTwo"), ("tenFirst", "tenSecond"), ("tensorFirst", "tensorSecond")]
)
@pytest.mark.parametrize("layer", [sniklaus.FunctionCorrelation, sniklaus.ModuleCorrelation()])
def test_sniklauss_keywords_of_every_age_work(layer, names, pair):
    keywords = dict(zip(names, pair, strict=True))
    torch.testing.assert_close(layer(**keywords), direct_sums.sniklaus(*pair))
    torch.testing.assert_close(layer(**keywords, intStride=2), layer(*pair, 2))
    with pytest.raises(TypeError, match=f"exactly one of .*{names[1]}.*, not 0"):
        layer(**{names[0]: pair[0]})
    with pytest.raises(TypeError, match=f"exactly one of .*{names[0]}.*, not 3"):
        layer(*pair, tenFirst=pair[0], tensorFirst=pair[0])


def test_positional_arguments_and_defaults_are_the_originals(pair):
    same = torch.testing.assert_close
    same(nvidia.Correlation(5, 3, 4, 1, 2, 1)(*pair), direct_sums.nvidia(*pair, 5, 3, 4, 1, 2))
    same(nvidia.Correlation(4, 1, 4)(*pair), direct_sums.nvidia(*pair, 4, 1, 4, 1, 2))
    expected = direct_sums.sampler(*pair, 2, 7, 1, 4, 5, 6)
    same(spatial_correlation_sample(*pair, 2, 7, 1, 4, 5, 6), expected)
    same(SpatialCorrelationSampler(2, 7, 1, 4, 5, 6)(input1=pair[0], input2=pair[1]), expected)
    same(mmcv.Correlation(2, 3, 1, 4, 5, 6)(*pair), expected)
    for layer in (spatial_correlation_sample, SpatialCorrelationSampler()):
        same(layer(*pair), direct_sums.sampler(*pair, 1, 1, 1, 0, 1, 1))
    same(mmcv.Correlation()(*pair), direct_sums.sampler(*pair, 1, 3, 1, 0, 1, 1))


@pytest.mark.parametrize(
    "layer",
    [
        sniklaus.FunctionCorrelation,
        partial(sniklaus.FunctionCorrelation, intStride=2),
        nvidia.Correlation(20, 1, 20, 1, 2),
        SpatialCorrelationSampler(patch_size=(1, 81)),
        SpatialCorrelationSampler(patch_size=21, dilation_patch=2),
        mmcv.Correlation(max_displacement=4),
        Correlation((0, 4), stride=(3, 1)),
    ],
)
def test_the_usual_cases_are_one_call_that_allocates_only_the_result(layer, pair):
    pair = [tensor.to(memory_format=torch.channels_last) for tensor in pair]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
        out = layer(*pair)
    assert [event.name for event in run.events()].count("flowtrain::correlation") == 1
    assert sum(max(event.self_cpu_memory_usage, 0) for event in run.events()) == out.nbytes
    assert out.is_contiguous()


@pytest.mark.parametrize("size", [[1, 3], np.array([1, 3]), torch.Size([1, 3]), ListConfig([1, 3])])
def test_a_pair_may_come_from_numpy_or_a_config(size, pair):
    layer = SpatialCorrelationSampler(np.int64(1), size)
    assert (type(layer.kernel_size), layer.patch_size) == (int, (1, 3))
    assert correlation(*pair, size).shape == (2, 21, 6, 7)


def test_an_empty_batch_works():
    layer = SpatialCorrelationSampler(3, (2, 3))
    assert layer(*torch.zeros(2, 0, 3, 6, 7)).shape == (0, 2, 3, 4, 5)


WINDOWS = ["kernel_size", "stride", "padding", "dilation", "dilation_patch"]
MAPS = torch.zeros(2, 1, 2, 4, 4)


@pytest.mark.parametrize(
    ("layer", "names"),
    [
        (Correlation, ["radius", "dilation", "stride", "reduction", "backend"]),
        (partial(correlation, *MAPS), ["radius", "dilation", "stride", "reduction", "backend"]),
        (partial(sniklaus.FunctionCorrelation, *MAPS), ["intStride"]),
        (nvidia.Correlation, ["pad_size", "kernel_size", "max_displacement", "stride1", "stride2"]),
        (SpatialCorrelationSampler, [*WINDOWS, "patch_size"]),
        (partial(spatial_correlation_sample, *MAPS), [*WINDOWS, "patch_size"]),
        (mmcv.Correlation, [*WINDOWS, "max_displacement"]),
    ],
)
def test_a_bad_option_is_named(layer, names):
    for name in names:
        for value in (-1, 1.5, True, "12", (1, -1), (1, 2.0), (1, 1, 1)):
            with pytest.raises(ValueError, match=rf"\b{name}\b"):
                layer(**{name: value})


@pytest.mark.parametrize("options", [{"corr_multiply": 0}, {"kernel_size": 2}, {"stride2": 0}])
def test_nvidias_options_without_a_meaning_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        nvidia.Correlation(**options)


@pytest.mark.parametrize(
    ("layer", "name"),
    [(nvidia.Correlation(0, 1, 2), "pad_size"), (mmcv.Correlation(3, dilation=2), "padding")],
)
def test_inputs_too_small_for_one_window_are_explained(layer, name):
    with pytest.raises(ValueError, match=f"larger {name}, .* at least 5x5 pixels, not 4x4"):
        layer(*MAPS)


@pytest.mark.parametrize(
    "layer", [correlation, Correlation(stride=2), sniklaus.FunctionCorrelation, mmcv.Correlation(3)]
)
def test_an_input_that_is_no_tensor_is_named(layer):
    with pytest.raises(TypeError, match=r"two torch tensors, not ndarray and Tensor$"):
        layer(MAPS[0].numpy(), MAPS[1])
    with pytest.raises(TypeError, match=r"two torch tensors, not Tensor and list$"):
        layer(MAPS[0], [MAPS[1]])


@pytest.mark.parametrize("second", [torch.zeros(1, 2, 4, 3), torch.zeros(4, 4)])
@pytest.mark.parametrize("layer", [Correlation(1, 2, stride=2), mmcv.Correlation(stride=2, padding=2)])
def test_a_stride_hides_no_mismatch_of_shapes(layer, second):
    with pytest.raises(ValueError, match="one shape"):
        layer(MAPS[0], second)


def test_a_module_shows_its_options():
    assert repr(Correlation()) == "Correlation(radius=4)"
    assert repr(Correlation((0, 40), reduction="sum")) == "Correlation(radius=(0, 40), reduction='sum')"
    assert "patch_size=(1, 81)" in repr(SpatialCorrelationSampler(patch_size=[1, 81]))
    assert "max_displacement=4" in repr(mmcv.Correlation(1, 4))
    assert "max_displacement=4" in repr(nvidia.Correlation(4, 1, 4))
