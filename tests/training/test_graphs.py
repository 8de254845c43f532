"""When a step is replayed as a CUDA graph, and when it must run as ordinary code."""

import random
import warnings

import numpy as np
import pytest
import torch
from lib import fake_graphs
from torch import nn

from flowtrain import PWCNet, PWCNetFar, PWCNetRecurrent, PWCNetSmall
from flowtrain.training.graphs import Graphs


class Stepper:
    """Counts the steps in which the forward pass ran as Python."""

    def __init__(self, also=lambda model: None, model=None, inputs=None):
        self.model, self.also, self.calls = model or nn.Sequential(nn.Linear(2, 2)), also, 0
        self.inputs = [torch.ones(1, 2)] if inputs is None else inputs
        self.graphs = Graphs(self.model, torch.device("cpu"), enabled=True, captures_update=False)

    def forward(self, *inputs):
        self.calls += 1
        self.also(self.model)
        return self.model(*inputs)

    def __call__(self, steps):
        self.calls = 0
        for _ in range(steps):
            self.graphs.begin_step()
            self.graphs.run("forward", 1, self.forward, *self.inputs)
        return self.calls


@pytest.fixture(autouse=True)
def _fake_graphs(monkeypatch):
    for name, stand_in in fake_graphs.stand_ins().items():
        monkeypatch.setattr(torch.cuda, name, stand_in)


def count_calls(model):
    model[0].calls = getattr(model[0], "calls", 0) + 1


def wait_for_the_gpu(_model):
    warnings.warn("called a synchronizing CUDA operation (Triggered internally at ...)", stacklevel=1)


@pytest.mark.parametrize("network", [PWCNet, PWCNetFar, PWCNetRecurrent, PWCNetSmall])
def test_our_networks_are_replayed_from_their_second_step(network):
    model = network(backend="reference")
    assert Stepper(model=model, inputs=list(torch.rand(2, 1, 3, 32, 32)))(3) == 2


@pytest.mark.parametrize(
    ("also", "reason"),
    [
        (lambda _: random.random(), "draws random numbers on the host"),
        (lambda _: np.random.rand(), "draws random numbers on the host"),
        (lambda _: torch.rand(()), "draws random numbers on the host"),
        (count_calls, "changes the network's attribute 0.calls"),
        (lambda model: vars(model).setdefault("seen", []).append(1), "changes the network's attribute seen"),
        (lambda model: model.register_buffer("mean", torch.ones(1)), "changes the network's attribute mean"),
        (wait_for_the_gpu, f"waits for the GPU at {__file__}:"),
    ],
)
@pytest.mark.filterwarnings("ignore:called a synchronizing")
def test_a_step_that_a_replay_would_get_wrong_runs_as_python_and_says_why(also, reason, caplog):
    assert Stepper(also)(6) == 6
    [message] = caplog.messages
    assert reason in message


def test_what_only_the_first_step_does_is_no_obstacle(caplog):
    once = iter([wait_for_the_gpu])
    assert Stepper(lambda model: next(once, id)(model))(6) == 3
    assert not caplog.messages


def test_a_trial_passes_other_warnings_on():
    with pytest.warns(UserWarning, match="of the network's own"):
        Stepper(lambda _: warnings.warn("of the network's own", stacklevel=1))(1)


@pytest.mark.parametrize(
    "add_hook",
    [
        lambda layer: layer.register_forward_hook(lambda *_: None),
        lambda layer: layer.weight.register_hook(lambda _: None),
        lambda layer: layer.weight.register_post_accumulate_grad_hook(lambda _: None),
        lambda _: nn.modules.module.register_module_forward_hook(lambda *_: None),
    ],
)
def test_nothing_is_replayed_while_the_network_has_a_hook(add_hook):
    take_steps = Stepper()
    with add_hook(take_steps.model[0]):
        assert take_steps(5) == 5
    assert take_steps(5) == 2


def test_while_a_profiler_records_graphs_give_way_to_operators():
    take_steps = Stepper()
    assert take_steps(5) == 2  # once to warm up, and once to be recorded
    with torch.profiler.profile():
        assert take_steps(3) == 3
    assert take_steps(5) == 1
