"""The examples of docs/own-network.md and docs/change-a-network.md, read from those pages."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from flowtrain import PWCNet, load_model, read_flow
from tests.helpers import commands_of, moving_frames, read_records, write_examples, write_frame


@pytest.mark.slow
def test_a_subclass_of_pwcnet_keeps_the_native_correlation(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_examples("change-a-network.md")
    assert len(Path("light.py").read_text().splitlines()) < 20
    [train] = commands_of("change-a-network.md")
    code, output, error = installed()(*train, "device=cpu")
    assert code == 0, error
    assert "model: light.LightPWCNet, 8,264,258 parameters" in output and "backend: cpu" in output

    model = load_model("runs/light", trust_code=True)
    assert type(model) is sys.modules.pop("light").LightPWCNet and isinstance(model, PWCNet)
    assert model.context[-1].weight.any()  # it began at zero
    with torch.profiler.profile() as profile:
        model.predict(*moving_frames(2))
    assert sum(event.name == "flowtrain::correlation" for event in profile.events()) == 5


@pytest.mark.slow
def test_torchvision_s_raft_learns_and_every_command_takes_it(
    installed, vision_python, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_examples("own-network.md")
    flowtrain = installed(vision_python)
    train, evaluate, untrusted, mistaken = commands_of("own-network.md")
    code, output, error = flowtrain(*train)
    print(output)
    assert code == 0, error
    first, *_, last = read_records("runs/raft")
    assert last["train"]["loss"] < 0.85 * first["train"]["loss"]
    assert last["validation"]["epe"] < 0.85 * last["validation"]["zero_flow_epe"]

    code, output, _ = flowtrain(*evaluate)
    print(output)
    assert code == 0 and f"{last['validation']['epe']:.3f}" in output
    assert "raft.Raft (model)" in flowtrain(*untrusted)[2]
    error = flowtrain(*mistaken)[2]
    print(error)
    assert "divisible by 8" in error and "return self.raft(" in error
    assert [path.name for path in Path("runs").iterdir()] == ["raft"]

    assert subprocess.check_output([vision_python, "share.py"], text=True) == "<class 'raft.Raft'>\n"
    frames = moving_frames(7, (131, 165))[::6]
    paths = [write_frame(tmp_path / f"{number}.png", frame) for number, frame in enumerate(frames)]
    code, _, error = flowtrain(
        "predict", *paths, "checkpoint=raft_weights.pt", "trust_code=true", "output=a.flo"
    )
    assert code == 0 and "padded" in error
    assert np.linalg.norm(read_flow("a.flo")[0] - (6, 0), axis=2).mean() < 4  # zero flow scores 6
