import pytest
import torch

from flowtrain.ops import routes
from flowtrain.ops.warp import sample, warp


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
