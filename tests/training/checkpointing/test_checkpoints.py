import errno
from pathlib import Path

import pytest
import torch

from flowtrain import FlowtrainError, PWCNetSmall
from flowtrain.profiling.records import HELD_OUT
from flowtrain.training.builders import build_step
from flowtrain.training.checkpointing.checkpointer import Checkpointer
from flowtrain.training.state import OpenEpoch, TrainState
from flowtrain.training.validation import Score
from tests.helpers import run_config


@pytest.fixture
def save(tmp_path):
    config = run_config()
    checkpointer = Checkpointer(tmp_path, {}, keep=2, last=None)
    step = build_step(config, PWCNetSmall(), torch.device("cpu"))

    def save(epoch, epe):
        score = None if epe is None else Score({"epe": epe}, HELD_OUT, {}, "set")
        checkpointer.save(step, TrainState(epoch, epoch, OpenEpoch(epoch)), score)

    return save


def saved_epochs(folder):
    return {path.name: torch.load(path, weights_only=True)["epoch"] for path in folder.iterdir()}


def test_best_keeps_the_lowest_validation_epe(save, tmp_path):
    for epoch, epe in enumerate([3.0, 1.0, 2.0, None], 1):
        save(epoch, epe)
    assert saved_epochs(tmp_path) == {"best.pt": 2, "last.pt": 4, "step_3.pt": 3, "step_2.pt": 2}


def test_a_full_disk_leaves_the_previous_checkpoint_whole(save, tmp_path, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[:1000])
        raise OSError(errno.ENOSPC, "No space left on device")

    save(1, 2.0)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(FlowtrainError, match=r"last\.pt: .*No space left"):
        save(2, 1.0)
    assert saved_epochs(tmp_path) == {"best.pt": 1, "last.pt": 1}
