import pytest
import torch

from flowtrain import warp
from flowtrain.ops import routes
from flowtrain.ops.warp import sample


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (7, 9)])
def test_zero_flow_changes_nothing(size):
    image = torch.rand(2, 3, *size)
    torch.testing.assert_close(warp(image, torch.zeros(2, 2, *size)), image)


def test_it_reads_exact_positions_and_is_zero_where_a_weight_falls_outside():
    image = torch.rand(1, 1, 4, 5)
    warped = warp(image, torch.tensor([0.25, -1.0]).view(1, 2, 1, 1).expand(1, 2, 4, 5))
    expected = torch.zeros_like(image)
    expected[..., 1:, :-1] = 0.75 * image[..., :-1, :-1] + 0.25 * image[..., :-1, 1:]
    torch.testing.assert_close(warped, expected)


@pytest.mark.parametrize("size", [(1, 1), (7, 9)])
def test_the_deterministic_route_gives_grid_sample_s_values_and_gradients(size, monkeypatch):
    image = torch.rand(2, 3, *size, dtype=torch.float64, requires_grad=True)
    positions = (12 * torch.rand(2, 2, 20, 30, dtype=torch.float64) - 2).requires_grad_()

    def both_passes():
        out = sample(image, positions)
        return out, *torch.autograd.grad(out.square().sum(), (image, positions))

    expected = both_passes()
    monkeypatch.setattr(routes, "samples_by_index", lambda *_: True)
    torch.testing.assert_close(both_passes(), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_round_only_the_result(dtype):
    """Neither type can hold these positions."""
    features, flow = torch.rand(1, 2, 2, 3000).to(dtype), (torch.rand(1, 2, 2, 3000) / 2).to(dtype)
    expected = warp(features.float(), flow.float())
    for given in (flow, flow.float()):
        torch.testing.assert_close(warp(features, given), expected.to(dtype), rtol=0, atol=0)
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(warp(features, flow), expected, rtol=0, atol=0)


def test_both_gradients_match_finite_differences():
    features, flow = (torch.randn(2, 2, 4, 5, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(warp, (features, flow), fast_mode=True)


@pytest.mark.parametrize(
    ("features", "flow", "message"),
    [
        (torch.zeros(3, 4, 5), torch.zeros(2, 4, 5), r"features of the shape \(B, C, H, W\)"),
        (torch.zeros(1, 3, 4, 5), torch.zeros(1, 4, 5, 2), r"flow .* \[1, 2, 4, 5\], not \[1, 4, 5, 2\]"),
        (torch.zeros(1, 3, 4, 5), torch.zeros(1, 2, 1, 5), r"flow .* not \[1, 2, 1, 5\]"),
        (torch.zeros(1, 3, 4, 5).byte(), torch.zeros(1, 2, 4, 5), "floating-point .* torch.uint8"),
        (torch.zeros(1, 3, 4, 5), torch.zeros(1, 2, 4, 5, device="meta"), "one device"),
    ],
)
@pytest.mark.parametrize("autocast", [False, True])
def test_bad_arguments_are_named(features, flow, message, autocast):
    with torch.autocast("cpu", enabled=autocast), pytest.raises(ValueError, match=message):
        warp(features, flow)


def test_an_array_is_refused():
    with pytest.raises(TypeError, match="torch tensors"):
        warp(torch.zeros(1, 3, 4, 5), torch.zeros(1, 2, 4, 5).numpy())


@pytest.mark.parametrize("tolerance", [-1.0, float("nan")])
def test_a_tolerance_that_would_blank_the_result_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance >= 0"):
        warp(torch.zeros(1, 3, 4, 5), torch.zeros(1, 2, 4, 5), tolerance)
