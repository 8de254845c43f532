import copy

import pytest
import torch

from flowtrain import PWCNet
from flowtrain.ops import routes


@pytest.fixture(scope="session")
def built_pwcnet():
    torch.manual_seed(0)
    network = PWCNet(normalize_features=True)
    for weight in network.parameters():
        if weight.dim() == 1:
            torch.nn.init.normal_(weight, std=0.1)
    return network


@pytest.fixture
def pwcnet(built_pwcnet):
    """A PWCNet whose biases are not zero. Copying one is much quicker than building one."""
    return copy.deepcopy(built_pwcnet)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(routes, "is_on_accelerator", lambda _: True)


@pytest.fixture
def tiny_bands(monkeypatch):
    """Inference then cuts even a small map into bands, as it does a large one."""
    monkeypatch.setattr(routes, "BAND_BYTES", 1)


@pytest.fixture
def routes_taken(monkeypatch):
    """Each dense block's route, in the order of the calls."""
    taken, choose = [], routes.dense_route

    def choose_and_note(*arguments, **keywords):
        taken.append(choose(*arguments, **keywords))
        return taken[-1]

    monkeypatch.setattr(routes, "dense_route", choose_and_note)
    return taken
