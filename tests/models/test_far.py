"""The parts of pwcnet_far, and the losses on its guesses."""

import pytest
import start_base
import torch

from flowtrain import FlowtrainError, MultiscaleLoss, PWCNetFar, load_model
from flowtrain.data.pipeline.batch import Batch
from flowtrain.models.blocks import rms_normalize
from flowtrain.models.calling import flows_of
from flowtrain.models.far.layers import Head, Pointwise, affinity
from flowtrain.models.far.search import extended, log_probability, score, search
from flowtrain.models.guesses import Choices, Scores
from flowtrain.models.sequence import SequencePredictor
from flowtrain.training.guess_losses import choice_loss, matching_loss
from tests.helpers import moving_frames

SHIFT = torch.tensor([5.0, -3.0]).view(1, 2, 1, 1)
IN_VIEW = (..., slice(3, None), slice(-5))


@pytest.fixture
def found():
    first = rms_normalize(torch.randn(2, 48, 12, 16))
    return search(first, first.roll((-3, 5), (2, 3)), 6, "auto")


def test_a_subclass_gets_the_same_loss_as_the_class():
    network, batch = type("Mine", (PWCNetFar,), {})(), batch_moving_by(SHIFT)
    checked = flows_of(network, network, batch.first, batch.second)
    assert checked.scores and checked.choices
    assert MultiscaleLoss()(checked, batch) == MultiscaleLoss()(network(batch.first, batch.second), batch)


def batch_moving_by(flow, valid=1.0):
    frames = torch.full((2, 3, 48, 64), 0.5)
    return Batch(frames, frames, flow.expand(2, 2, 48, 64), torch.full((2, 1, 48, 64), valid))


def test_the_search_finds_a_far_shift_and_scores_it_as_a_cosine(found):
    matches, _ = found
    assert (matches.shift[IN_VIEW] == SHIFT).all()
    candidates = torch.stack([SHIFT + 0.4, SHIFT + 100], 2).expand(2, 2, 2, 12, 16)
    scores, rivals, inside = (one[IN_VIEW] for one in score(matches, candidates))
    for one in (scores, rivals, inside):
        torch.testing.assert_close(one[:, 0], torch.ones_like(one[:, 0]), atol=1e-3, rtol=0)
    assert not inside[:, 1].any()


@pytest.mark.parametrize(("size", "radius"), [((1, 1), 1), ((5, 7), 1), ((9, 40), 9), ((21, 19), 8)])
@pytest.mark.parametrize("channels", [1, 21])
def test_the_search_s_kernels_match_torch(size, radius, channels):
    descriptors = rms_normalize(torch.randn(4, channels, *size))
    candidates, results = 5 * torch.randn(2, 2, 3, *size), []
    for dtype in (torch.float32, torch.float64):
        matches, volume = search(*descriptors.to(dtype).chunk(2), radius, "auto")
        x, y = (matches.shift + radius).long().split(1, 1)
        assert torch.equal(y * (2 * radius + 1) + x, volume.argmax(1, keepdim=True))
        results.append([volume, matches.rival, matches.log_sum, *score(matches, candidates.to(dtype))])
    torch.testing.assert_close(*results, check_dtype=False, atol=1e-4, rtol=0)


def test_the_coarser_level_s_match_reaches_beyond_the_window(found):
    narrow, _ = search(*found[0][:2], 2, "auto")
    coarser = torch.tensor([2.0, -1.0]).view(1, 2, 1, 1).expand(2, 2, 6, 8)
    assert (extended(narrow, coarser).shift[IN_VIEW] == SHIFT).all()


def test_a_perfect_match_is_improbable_in_a_repeating_pattern(found):
    pattern = found[0].first[..., :2, :2].repeat(1, 1, 6, 8)
    for matches, expected in ((found[0], 1), (search(pattern, pattern, 4, "auto")[0], 1 / 25)):
        scores, rivals, _ = score(matches, matches.shift[:, :, None])
        probability = log_probability(matches, scores, rivals)[0, 0, 6, 7].exp()
        assert probability == pytest.approx(expected, rel=0.2)


def test_the_matching_loss_is_low_only_for_the_true_shift_and_skips_unknown_flow(found):
    def loss(*arguments):
        return matching_loss([Scores(2, found[1])], batch_moving_by(*arguments))

    assert loss(4 * SHIFT) < 0.05 * loss(4 * SHIFT.flip(1))
    assert loss(4 * SHIFT.flip(1), 0.0) == 0


@pytest.mark.parametrize("truth", [5.0, 0.2])
def test_the_choice_loss_prefers_the_true_candidate_to_no_motion(truth):
    candidates = torch.tensor([0, truth]).view(1, 1, 2, 1, 1).expand(2, 2, 2, 12, 16)
    logits = torch.tensor([0, 20.0]).view(1, 2, 1, 1).expand(2, 2, 12, 16)
    batch = batch_moving_by(torch.tensor(4 * truth))
    assert choice_loss([Choices(2, candidates, logits)], batch) == pytest.approx(0, abs=1e-6)
    assert choice_loss([Choices(2, candidates, -logits)], batch) > 0.25


def test_the_built_in_loss_adds_both_by_their_weights():
    batch = batch_moving_by(SHIFT)
    flows = PWCNetFar()(*torch.rand(2, 2, 3, 48, 64))
    plain = MultiscaleLoss(reduction="mean", matching_weight=0, choice_weight=0)(flows, batch)
    expected = plain + 2 * matching_loss(flows.scores, batch) + 3 * choice_loss(flows.choices, batch)
    total = MultiscaleLoss(reduction="mean", matching_weight=2, choice_weight=3)(flows, batch)
    assert plain.item() < total.item() == pytest.approx(expected.item())


@pytest.mark.parametrize("kind", [Head, Pointwise])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_the_pointwise_layers_are_convolutions(kind, layout, needs_gradient):
    layer, maps = kind(5, 3), torch.randn(2, 5, 4, 6).to(memory_format=layout).requires_grad_(needs_gradient)
    torch.testing.assert_close(layer(maps), torch.conv2d(maps, layer.weight, layer.bias))


def test_affinity_is_trust_less_a_squared_distance_and_shuns_the_border():
    embedding, trust = torch.randn(1, 6, 3, 3), torch.randn(1, 1, 3, 3)
    logits = affinity(embedding, trust, 1, 1, "auto")[0]
    expected = trust[0, 0] - (embedding[0] - embedding[0, :, 1:2, 1:2]).square().sum(0)
    torch.testing.assert_close(logits[:, 1, 1], expected.flatten(), atol=1e-4, rtol=0)
    assert logits[0, 0, 0] == -60


def test_training_computes_the_flow_that_inference_does():
    network, frames = PWCNetFar(search_radius=2).double(), torch.rand(2, 1, 3, 128, 128).double()
    flows = network.train()(*frames)
    assert [level for level, _ in flows.scores] == [4, 3]
    torch.testing.assert_close(flows[-1], network.eval()(*frames))


def test_flow_stays_in_float32_under_autocast():
    network = PWCNetFar(backend="reference", search_radius=2)
    with torch.autocast("cpu", torch.bfloat16):
        flows = network(*torch.rand(2, 2, 3, 48, 64))
    assert {flow.dtype for flow in flows} == {torch.float32}
    MultiscaleLoss()(flows, batch_moving_by(SHIFT)).backward()
    assert all(weight.grad is not None for weight in network.describer.parameters())


def test_along_a_video_it_gives_what_it_gives_for_each_pair():
    network, frames = PWCNetFar(), moving_frames(3, (37, 50))
    along = SequencePredictor(network)
    for pair in (frames[:2], frames[1:]):
        assert torch.equal(along(*pair), torch.from_numpy(network.predict(*pair)))


@pytest.mark.slow
def test_the_base_recipe_takes_a_step_from_its_start(cli, monkeypatch):
    monkeypatch.setattr("sys.argv", ["start_base.py", "start.pt"])
    start_base.main()
    short = "train.steps=1", "train.batch_size=1", "validation.max_pairs=1", "run_dir=run"
    assert cli("train", "experiment=base", "checkpoint=start.pt", *short)[0] == 0
    before, after = (load_model(path).describer.output.weight for path in ("start.pt", "run"))
    assert not torch.equal(before, after)


def test_the_start_of_the_base_recipe_already_follows_a_shift():
    network = PWCNetFar()
    start_base.inherit(network, load_model("pwcnet-small"))
    assert network.coarse.context.bias is not network.fine.context.bias
    flow = torch.from_numpy(network.predict(*moving_frames(2, (64, 96))))
    assert (flow - torch.tensor([1, 0])).norm(dim=2).median() < 0.3


def test_a_setting_out_of_range_is_named():
    with pytest.raises(FlowtrainError, match=r"model\.search_radius"):
        PWCNetFar(search_radius=0)
