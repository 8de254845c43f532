import pytest
import torch

from flowtrain.training.losses import LossConfig, multiscale_loss

LEVELS = [6, 5, 4, 3, 2]
TARGET = torch.tensor([60.0, 80.0]).view(1, 2, 1, 1).expand(2, 2, 384, 448)  # (3, 4) in units of 20
ALL = torch.ones(2, 1, 384, 448)


def zero_flows():
    return [torch.zeros(2, 2, 384 >> level, 448 >> level, requires_grad=True) for level in LEVELS]


@pytest.mark.parametrize(("name", "per_pixel"), [("l2", 25.01**0.5), ("robust", 7.01**0.4)])
def test_the_loss_has_the_papers_scale(name, per_pixel):
    loss = multiscale_loss(zero_flows(), LEVELS, TARGET, ALL, LossConfig(name))
    assert loss.item() == pytest.approx(120.96 * per_pixel, rel=1e-5)


def test_sparse_ground_truth_is_not_diluted_and_invalid_pixels_do_not_count():
    valid = (torch.rand_like(ALL) < 0.05).float()
    config = LossConfig(reduction="mean")
    sparse = multiscale_loss(zero_flows(), LEVELS, torch.where(valid > 0, TARGET, 1e4), valid, config)
    torch.testing.assert_close(sparse, multiscale_loss(zero_flows(), LEVELS, TARGET, ALL, config))


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("name", ["l2", "robust"])
def test_no_valid_pixel_gives_no_loss_and_no_gradient(name, reduction):
    flows = zero_flows()
    loss = multiscale_loss(flows, LEVELS, TARGET * 0, ALL * 0, LossConfig(name, reduction=reduction))
    loss.backward()
    assert loss == 0
    assert not any(flow.grad.any() for flow in flows)


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_a_batchs_loss_is_the_mean_of_its_pairs(reduction):
    target = torch.randn(2, 2, 384, 448) * 30
    valid = (torch.rand_like(ALL) < torch.tensor([0.01, 0.9]).view(2, 1, 1, 1)).float()

    def loss(part):
        flows = [flow[part] for flow in zero_flows()]
        return multiscale_loss(flows, LEVELS, target[part], valid[part], LossConfig(reduction=reduction))

    torch.testing.assert_close(loss(slice(2)), (loss(slice(1)) + loss(slice(1, 2))) / 2)


def test_the_full_size_term_is_robust_and_enlarged_levels_count_more_pixels():
    flows, target, valid = [torch.zeros(1, 2, 2, 2)], torch.full((1, 2, 8, 8), 20.0), torch.ones(1, 1, 8, 8)
    config = LossConfig(level_weights=[1], full_size_weight=0.5, enlarge=2)
    expected = 16 * 2.01**0.5 + 0.5 * 64 * 2.01**0.4
    assert multiscale_loss(flows, [2], target, valid, config).item() == pytest.approx(expected)
