import getpass
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
from torch import nn

from flowtrain import FlowtrainError, PWCNetRecurrent, PWCNetSmall, load_model, save_model
from flowtrain.models.calling import Predictor
from tests.helpers import CHECKPOINT, TINY_WITHOUT_MODEL, moving_frames


class Wider(PWCNetSmall):
    pass


class Stateful(PWCNetSmall):
    def get_extra_state(self):
        return range(3)

    def set_extra_state(self, state):
        pass


@pytest.fixture
def theirs(own_networks, tmp_path):
    sys.path.append(str(tmp_path))
    return import_module("own_networks")


def assert_same_network(path, model, **options):
    loaded, frames = load_model(path, **options), moving_frames(2)
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(Predictor(loaded)(*frames), Predictor(model)(*frames))


@pytest.mark.parametrize("make", [lambda: load_model(CHECKPOINT), lambda: PWCNetRecurrent(features=6)])
def test_our_networks_are_saved_without_their_training_and_need_no_trust(make, tmp_path):
    save_model(model := make(), tmp_path / "a.pt")
    assert set(torch.load(tmp_path / "a.pt")) == {
        "format_version",
        "flowtrain_version",
        "model_config",
        "model",
    }
    assert_same_network(tmp_path / "a.pt", model)


def test_a_trained_network_keeps_its_arguments_and_nothing_local(cli, own_networks, tmp_path):
    model = own_networks("Net", gain=2.0, activation={"_target_": "torch.nn.GELU"})
    assert cli("train", *TINY_WITHOUT_MODEL, model, "train.steps=1", f"run_dir={tmp_path / 'run'}")[0] == 0
    trained = load_model("run", trust_code=True)
    save_model(trained, f"{getpass.getuser()}_secret.pt")
    [path] = tmp_path.glob("*_secret.pt")
    assert not any(word in path.read_bytes() for word in (bytes(tmp_path), b"_secret", b"optimizer"))
    assert_same_network(path, trained, trust_code=True)


def test_arguments_are_read_from_attributes_or_given(theirs):
    random_state, model = torch.manual_seed(0), theirs.Net(width=6)
    before = random_state.get_state()
    save_model(model, "a.pt")
    assert torch.equal(before, random_state.get_state()) and model.training
    assert_same_network("a.pt", model, trust_code=True)
    save_model(torch.compile(model := theirs.Net(gain=3.0)), "a.pt", arguments={"gain": 3.0})
    assert_same_network("a.pt", model, trust_code=True)
    save_model(model := Wider(features=8), "a.pt")
    assert_same_network("a.pt", model, trust_code=True)


def test_what_could_not_be_rebuilt_or_shared_is_refused_and_the_old_file_stays(theirs, tmp_path):
    class Local(theirs.Net):
        pass

    edited = PWCNetSmall()
    edited.decoder.body[1] = nn.GELU()
    (tmp_path / "a.pt").write_text("old")
    for model, arguments, words in [
        (theirs.Net(gain=3.0), None, r"own_networks.Net\(width=4\) does not rebuild.*flow is not the same"),
        (theirs.Net(activation=nn.GELU()), None, "layers are not the same"),
        (theirs.Net(), {"width": 5}, r"weights do not fit.*body\.0\.weight"),
        (theirs.Net(), {"depth": 5}, "unexpected keyword argument 'depth'"),
        (theirs.Net(), {"activation": nn.ReLU()}, "activation is a ReLU"),
        (theirs.Net(), {"notes": {"from": ["/home/me/a.pt"]}}, "notes holds the local path /home/me/a.pt"),
        (theirs.Net(), {"notes": "a.pt"}, "local path a.pt"),
        (Stateful(), None, "Python object: builtins.range"),
        (Local(), None, "nobody could import"),
        (edited, None, "layers are not the same"),
    ]:
        with pytest.raises(FlowtrainError, match=f"a.pt: not written.*{words}"):
            save_model(model, "a.pt", arguments=arguments)
    assert (tmp_path / "a.pt").read_text() == "old"
