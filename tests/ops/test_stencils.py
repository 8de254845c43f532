"""In float32 with no gradient these functions run the C++ kernels, and in float64 torch's operators."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import avg_pool2d

from flowtrain.models.propagation import convex_upsample, propagate
from flowtrain.ops import routes, stencils
from flowtrain.ops.warp import pixel_grid

SIZES = st.tuples(st.integers(1, 2), st.integers(1, 20), st.integers(1, 40))


def noise(size, *channel_counts):
    """Slices, with NaN all round them."""
    torch.manual_seed(0)
    batch, height, width = size
    buffers = [torch.full((batch, count + 2, height, width), torch.nan) for count in channel_counts]
    return [buffer[:, 1:-1].normal_() for buffer in buffers]


def assert_routes_agree(function, maps, *settings, tolerance=1e-5):
    exact = [one.double() for one in maps]
    assert routes.uses_stencil_kernels(*maps)
    assert not routes.uses_stencil_kernels(*exact)
    expected = function(*exact, *settings)
    torch.testing.assert_close(function(*maps, *settings).double(), expected, atol=tolerance, rtol=tolerance)


@given(SIZES, st.sampled_from([stencils.halved, stencils.smoothly_halved, stencils.blurred]))
def test_the_filters_kernel_matches_torch(size, function):
    assert_routes_agree(function, noise(size, 3))


@given(SIZES, st.booleans(), st.sampled_from([0.5, 30]))
def test_the_warp_s_kernel_matches_torch(size, is_cubic, speed):
    image, flow = noise(size, 3, 2)
    assert_routes_agree(stencils.displaced, [image, flow * speed], is_cubic, tolerance=5e-5)


@given(SIZES, st.integers(1, 3), st.integers(1, 2), st.sampled_from([1, 100]))
def test_the_mixing_kernel_matches_torch(size, distance, factor, sharpness):
    flow, logits = noise(size, 2, 9 * factor**2)
    assert_routes_agree(stencils.mixed, [flow, logits * sharpness], distance, factor)


@given(SIZES, st.integers(1, 3))
def test_the_fitting_kernel_matches_torch(size, dilation):
    flow, logits, settings = noise(size, 2, 49, 3)
    assert_routes_agree(
        stencils.fitted, [3 * flow, 2 * logits, settings.abs() + 0.02], dilation, tolerance=2e-4
    )


@given(SIZES, st.sampled_from([2, 4]), st.integers(0, 1))
def test_the_enlarging_kernel_matches_torch(size, factor, cut):
    like = torch.empty(1, 1, factor * size[1] - cut, factor * size[2] - cut)
    assert_routes_agree(stencils.enlarged, [noise(size, 3)[0].contiguous()], like, factor)


@given(SIZES, st.integers(0, 3), st.sampled_from([1, 100]))
def test_the_expected_shift_s_kernel_matches_torch(size, radius, sharpness):
    assert_routes_agree(
        stencils.expected_shift, noise(size, (2 * radius + 1) ** 2), radius, sharpness, tolerance=1e-4
    )


def test_they_agree_with_pooling_and_with_the_other_networks_propagation():
    flow, logits = noise((2, 7, 9), 2, 36)
    torch.testing.assert_close(stencils.halved(flow), avg_pool2d(flow, 2, ceil_mode=True))
    torch.testing.assert_close(stencils.mixed(flow, logits[:, :9], 3), propagate(flow, logits[:, :9], 3))
    torch.testing.assert_close(stencils.mixed(flow, logits, factor=2), convex_upsample(flow, logits, 2))


def test_a_fit_continues_a_slope_into_pixels_that_have_no_weight():
    truth = pixel_grid(13, 13, torch.zeros(()))[None] * torch.tensor([0.5, -2])[:, None, None]
    flow = truth.clone()
    flow[..., 6:] = 50
    is_left = stencils.window_shifts(3, flow)[0] < 0
    logits = torch.where(is_left, 0, -100.0)[None, :, None, None].expand(1, 49, 13, 13)
    settings = torch.tensor([0, 0, 1e-6])[None, :, None, None].expand(1, 3, 13, 13)
    torch.testing.assert_close(
        stencils.fitted(flow, logits, settings, 2)[..., 6, 6], truth[..., 6, 6], atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30])
def test_a_wild_flow_reads_nothing_outside_the_image(value):
    (image,) = noise((1, 9, 33), 1)
    flow = torch.full((1, 2, 9, 33), value)
    assert not stencils.displaced(image, flow).any()
    assert stencils.displaced(image, flow, is_cubic=True).isfinite().all()


def test_the_kernel_refuses_logits_of_another_shape():
    with pytest.raises(ValueError, match=r"\(1, 9, 4, 5\), not \(1, 8, 4, 5\)"):
        stencils.mixed(*noise((1, 4, 5), 2, 8))


def test_a_gradient_takes_torch_s_route():
    flow, logits = noise((1, 4, 5), 2, 9)
    assert stencils.mixed(flow, logits.requires_grad_()).requires_grad
