from functools import partial

import numpy as np
import pytest
import torch

from flowtrain import PWCNet, PWCNetFar, PWCNetRecurrent, PWCNetSmall
from flowtrain.models import propagation
from flowtrain.models.recurrent import RecurrentConfig


@pytest.fixture(
    scope="module",
    params=[partial(PWCNet, normalize_features=True), PWCNetSmall, PWCNetRecurrent, PWCNetFar],
    ids=["pwcnet", "small", "recurrent", "far"],
)
def model(request):
    return request.param()


def test_pwcnet_has_the_released_parameter_count(built_pwcnet):
    assert sum(weight.numel() for weight in built_pwcnet.parameters()) == 9_374_274


@pytest.mark.filterwarnings("error")
def test_training_gives_flows_from_coarse_to_fine_that_reach_every_weight(model):
    flows = model.train()(*torch.rand(2, 1, 3, 128, 192))
    assert [flow.shape for flow in flows] == [(1, 2, 128 >> n, 192 >> n) for n in model.levels(128, 192)]
    sum(flow.abs().mean() for flow in flows).backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (65, 97)])
def test_predict_takes_any_size_and_keeps_the_mode(model, size):
    first, second = np.random.default_rng(0).integers(256, size=(2, *size, 3), dtype=np.uint8)
    flow = model.train().predict(first[..., ::-1], second)
    assert (flow.shape, flow.dtype) == ((*size, 2), np.float32)
    assert np.isfinite(flow).all()
    assert model.training


def test_a_pair_does_not_depend_on_the_rest_of_its_batch(model):
    first, second = torch.rand(2, 2, 3, 64, 64)
    alone = model.eval()(first[:1], second[:1])
    torch.testing.assert_close(model(first, second)[:1], alone, atol=1e-2, rtol=1e-3)


def test_flow_is_scaled_back_after_resizing(built_pwcnet):
    flow = built_pwcnet.output([torch.full((1, 2, 1, 2), 10.0)], 32, 96)[0]
    assert flow[0, :, 0, 1].tolist() == [10 * 96 / 128, 10 * 32 / 64]


def test_propagation_and_upsampling_keep_a_uniform_flow():
    flow = torch.tensor([3.0, -2.0]).view(1, 2, 1, 1)
    mixed = propagation.propagate(flow.expand(1, 2, 4, 5), torch.randn(1, 9, 4, 5), 3)
    enlarged = propagation.convex_upsample(mixed, torch.randn(1, 9 * 16, 4, 5), 4)
    torch.testing.assert_close(enlarged, flow.expand(1, 2, 16, 20))


def test_doubtful_flow_is_filled_in_from_afar_and_confident_flow_stays():
    flow, confidence = torch.randn(1, 2, 37, 50), torch.zeros(1, 1, 37, 50)
    flow[..., :4], confidence[..., :4] = 7, 1
    torch.testing.assert_close(
        propagation.inpaint(flow, confidence), torch.full_like(flow, 7), rtol=0, atol=0.01
    )
    assert torch.equal(propagation.inpaint(flow, torch.ones_like(confidence)), flow)


def test_a_smooth_pyramid_does_not_turn_fine_stripes_into_coarse_ones():
    stripes = (0.5 + 0.5 * torch.sin(torch.arange(128) * 2 * torch.pi / 4.7)).expand(1, 3, 32, 128)

    def left_at_a_quarter(smooth):
        network = PWCNetRecurrent(RecurrentConfig(normalize_features=False, smooth_pyramid=smooth))
        return network.encode(stripes, 3)["image", 3][..., 2:-2].std()

    assert left_at_a_quarter(True) < left_at_a_quarter(False) / 10
