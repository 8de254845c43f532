import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from flowtrain import UnlabelledLoss, warp
from flowtrain.data.pipeline.batch import Batch
from flowtrain.data.sample import Sample
from flowtrain.evaluation.photometric import mean_error, photometric_errors
from flowtrain.ops.census import census_distance
from flowtrain.ops.warp import pixel_grid
from flowtrain.training.unlabelled.exercises import exercise
from flowtrain.training.unlabelled.loss import smoothness_loss
from tests.helpers import moving_frames


class Constant(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = torch.nn.Parameter(torch.full((1, 2, 1, 1), 5.0))

    def forward(self, first, second):
        return self.flow.expand(len(first), 2, 4, 4)


class Giving(torch.nn.Module):
    def __init__(self, flow):
        super().__init__()
        self.flow = flow

    def forward(self, first, second):
        return self.flow


def shifted(pairs=2, u=3, v=-2):
    scene = interpolate(torch.rand(pairs, 3, 24, 32), scale_factor=6, mode="bilinear")
    first, second = scene[..., 8:136, 8:168], scene[..., 8 - v : 136 - v, 8 - u : 168 - u]
    flow = torch.tensor([u, v]).float().view(1, 2, 1, 1).repeat(pairs, 1, 128, 160)
    return Batch(first, second, flow, (warp(torch.ones_like(flow[:, :1]), flow) > 0).float())


def test_the_census_distance_minds_a_wrong_flow_but_not_other_light():
    first, second, flow, _ = shifted()
    same, brighter, wrong = (
        census_distance(first, other, vectors)[..., 8:-8, 8:-8].mean()
        for other, vectors in ((second, flow), (0.8 * second + 0.2, flow), (second, flow + 2))
    )
    assert same < 1e-4 and brighter < 0.02 and wrong > 0.2


def test_the_gradient_leads_to_the_true_flow_and_no_label_is_read():
    batch, error = shifted(), torch.tensor([0.3, -0.3], requires_grad=True)
    flow, unlabelled = batch.flow + error.view(1, 2, 1, 1), batch._replace(flow=None, valid=None)
    UnlabelledLoss(self_supervision=0)([flow], unlabelled, model=Giving(-flow)).backward()
    assert error.grad[0] > 0 > error.grad[1]


def test_a_pixel_that_the_backward_flow_does_not_confirm_gets_no_gradient():
    batch = shifted()
    flow, backward = (batch.flow + 0.2).requires_grad_(), -batch.flow
    backward[..., 80:] = 9
    UnlabelledLoss(smoothness=0, self_supervision=0)([flow], batch, model=Giving(backward)).backward()
    assert flow.grad[..., 10:70].abs().mean() > 0 and not flow.grad[..., 85:].any()


def test_hidden_pixels_are_held_to_the_first_weights_also_after_a_resume():
    batch, model, losses = (
        shifted(),
        Constant(),
        [UnlabelledLoss(self_supervision=0, anchor=1) for _ in range(2)],
    )
    losses[0]([model(*batch[:2])], batch, model)  # Both directions have one flow, so no pixel is confirmed.
    losses[1].load_state_dict(losses[0].state_dict())
    model.flow.data += torch.tensor([1.0, -1.0]).view(1, 2, 1, 1)
    for loss in losses:
        [gradient] = torch.autograd.grad(loss([model(*batch[:2])], batch, model), model.flow)
        assert gradient.flatten().sign().tolist() == [1, -1]


def test_smoothness_allows_a_zoom_and_a_jump_at_an_edge():
    plain, edge, jump = torch.zeros(1, 3, 32, 32), torch.zeros(1, 3, 32, 32), torch.zeros(1, 2, 32, 32)
    edge[..., 16:], jump[..., 16:] = 1, 8
    zoom = 0.2 * pixel_grid(32, 32, plain)[None]
    assert smoothness_loss(plain, jump, 20) > 0.3
    assert smoothness_loss(edge, jump, 20) < 0.002 and smoothness_loss(plain, zoom, 20) < 0.002


def test_an_exercise_s_flow_fits_its_frames_and_reaches_beyond_them():
    first, second, flow, valid = exercise(shifted(32), 96, 128)
    inside = warp(torch.ones_like(valid), flow) > 0

    def median_error(vectors):
        errors = (warp(second, vectors) - first).abs().mean(1, keepdim=True)
        return errors.where(inside & (valid > 0), torch.nan).flatten(1).nanmedian(1).values

    assert median_error(flow).max() < 0.03 and (median_error(flow) < median_error(flow + 1)).all()
    assert valid.mean() > 0.9 and (valid * ~inside).mean() > 0.03
    assert flow.diff(dim=3).abs().where(valid.diff(dim=3) == 0, 0).amax((1, 2, 3)).median() > 3  # objects


@pytest.mark.parametrize("size", [(128, 192), (9, 20)])
def test_the_loss_reads_no_value_from_the_device(size):
    frames = torch.empty(2, 3, *size, device="meta")
    batch = Batch(frames, frames, frames[:, :2], frames[:, :1])
    assert UnlabelledLoss(anchor=1)([batch.flow], batch, model=Constant().to("meta")).shape == ()


def test_the_score_is_lowest_for_the_true_flow_and_worst_for_one_that_leaves():
    first, second = moving_frames(2)
    flows = [np.full((48, 64, 2), (u, 0), np.float32) for u in (1, 0, 500)]
    right, zero, gone = (mean_error(photometric_errors(Sample("", first, second, f, None), f)) for f in flows)
    assert right < 0.03 < zero < gone == 1
