from pathlib import Path

import pytest
import torch
from lib.training_jobs import differences

from flowtrain import PWCNet, PWCNetRecurrent
from flowtrain.training.optim.soap import Soap
from tests.helpers import NINE_STEPS


def test_it_solves_a_skewed_problem_that_adam_does_not():
    turn = torch.linalg.qr(torch.randn(12, 12)).Q
    inputs, answer = torch.logspace(0, -2, 12)[:, None] * turn, torch.randn(4, 12)

    def distance_left(make):
        weight = torch.zeros(4, 12, requires_grad=True)
        optimizer = make([{"params": [weight]}], lr=0.1, betas=(0.9, 0.99))
        for _ in range(150):
            ((weight - answer) @ inputs.T).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        return (weight - answer).norm()

    assert distance_left(Soap) < distance_left(torch.optim.Adam) / 3


def test_a_vector_takes_adamw_s_steps():
    weights = [torch.ones(5, requires_grad=True) for _ in range(2)]
    kinds = zip((Soap, torch.optim.AdamW), weights, strict=True)
    optimizers = [
        kind([{"params": [one], "weight_decay": 0.1}], lr=0.1, betas=(0.9, 0.99)) for kind, one in kinds
    ]
    for gradient in torch.randn(4, 5):
        for weight, optimizer in zip(weights, optimizers, strict=True):
            weight.grad = gradient.clone()
            optimizer.step()
    torch.testing.assert_close(*weights)


def test_the_shipped_recipe_resumes_to_the_same_bits(cli, stop_at):
    narrow = ["model.features=8", "model.widths=[8,12,12]", "model.dilations=[1,2]"]
    recipe = ["experiment=small", *NINE_STEPS[1:], *narrow]
    assert cli("train", *recipe, "run_dir=whole")[0] == 0
    stop_at(4, *recipe, "run_dir=a")
    assert cli("train", "resume=a")[0] == 0
    assert differences(Path("a"), Path("whole")) == []


@pytest.mark.parametrize(("kind", "warning"), [(PWCNet, "keeps 4.3 GB"), (PWCNetRecurrent, None)])
def test_a_network_that_is_too_large_for_it_gets_a_warning(caplog, kind, warning):
    Soap(kind().to("meta").parameters())
    assert warning in caplog.text if warning else not caplog.text
