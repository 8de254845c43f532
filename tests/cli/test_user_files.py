"""No command replaces or deletes a file that it did not write."""

import signal
from pathlib import Path

import pytest
import torch

from flowtrain.data.io.sequences import Video
from tests.compare.made_up import an_epoch, write_run
from tests.helpers import CHECKPOINT, TINY, moving_frames, write_dataset, write_frame


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("resume", [[], ["resume=auto"]])
@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "run.json",
        "epochs.jsonl",
        "checkpoints/step_1.pt",
        "profile/torch.txt",
        "events.out.tfevents.1",
    ],
)
def test_a_run_does_not_start_on_the_user_s_files(cli, tmp_path, name, resume):
    (tmp_path / "exp" / name).parent.mkdir(parents=True)
    (tmp_path / "exp" / name).write_text('{"seed": 3}\n')
    before = contents(tmp_path)
    code, _, error = cli("train", *TINY, "run_dir=exp", *resume)
    assert code == 2 and f"exp/{name}" in error and "holds a run" not in error
    assert contents(tmp_path) == before


@pytest.mark.parametrize("option", ["--json", "--markdown", "--html"])
def test_a_comparison_replaces_only_its_own_report(cli, tmp_path, option):
    for name in ("r1", "r2"):
        write_run(tmp_path / name, [an_epoch(1)])
    before = contents(tmp_path)
    for name in ("run.json", "epochs.jsonl"):
        assert "not an earlier result" in cli("compare", "r1", "r2", option, f"r1/{name}")[2]
    assert "its own file" in cli("compare", "r1", "r2", "--json", "a", "--html", "a")[2]
    assert contents(tmp_path) == before
    assert [cli("compare", "r1", "r2", option, "report")[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", [["evaluate", "baseline=dis"], ["check-data"]])
def test_a_result_replaces_only_an_earlier_one(cli, tmp_path, command):
    command = [*command, "data=folder", f"data.root={write_dataset(tmp_path / 'd', 'folder')}"]
    Path("params.json").write_text(text := '{"metrics": ["acc"], "findings": []}')
    assert (cli(*command, "output=params.json")[0], Path("params.json").read_text()) == (2, text)
    assert [cli(*command, "output=new.json")[0] for _ in range(2)] == [0, 0]


def test_a_copy_of_a_worst_pair_s_picture_stays(cli, tmp_path):
    command = [
        "evaluate",
        "baseline=dis",
        "data=folder",
        f"data.root={write_dataset(tmp_path / 'd', 'folder')}",
    ]
    cli(*command, "pictures=worst")
    Path("worst/folder_worst_01_for_the_paper.png").touch()
    cli(*command, "pictures=worst", "worst=1")
    assert sorted(path.name for path in Path("worst").iterdir()) == [
        "folder_worst_01_for_the_paper.png",
        "folder_worst_01_s3_f9.png",
    ]


def test_export_asks_before_it_replaces(cli):
    Path("flow.onnx").write_text("kept")
    assert "overwrite=true" in cli("export", f"checkpoint={CHECKPOINT}")[2]
    assert Path("flow.onnx").read_text() == "kept"


def test_sigterm_leaves_a_video_that_plays(cli, tmp_path, monkeypatch):
    for number, frame in enumerate(moving_frames(9)):
        write_frame(tmp_path / "clip" / f"{number}.png", frame)
    calls = iter(range(9))

    def network(*_):
        if next(calls) == 4:
            signal.raise_signal(signal.SIGTERM)
        return torch.ones(48, 64, 2)

    monkeypatch.setattr("flowtrain.cli.predict.SequencePredictor", lambda *_: network)
    assert cli("predict", "clip", "pictures=video")[0] == 128 + signal.SIGTERM
    assert len(list(Video(Path("predicted/0_colour.mp4")).frames())) == 4
