import json
import shutil

import numpy as np
import pytest

from flowtrain import PWCNetSmall, load_model, save_model, write_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from tests.helpers import CHECKPOINT, write_dataset


def evaluate(cli, tmp_path, name):
    code, output, _ = cli(
        "evaluate",
        f"checkpoint={CHECKPOINT}",
        f"data={name}",
        "data.root=set",
        "output=new/a.json",
        "device=cpu",
    )
    assert code == 0
    return output, json.loads((tmp_path / "new" / "a.json").read_text())


def test_it_scores_whole_frames_beside_zero_flow(cli, tmp_path):
    pairs = open_dataset(
        DataConfig("middlebury", str(write_dataset(tmp_path / "set", "middlebury"))), "val"
    ).pairs
    model = load_model(CHECKPOINT)
    errors = [np.linalg.norm(model.predict(p.first, p.second) - p.flow, axis=2).mean() for p in pairs]
    output, result = evaluate(cli, tmp_path, "middlebury")
    assert result["metrics"]["epe"] == pytest.approx(np.mean(errors), rel=1e-5)
    assert result["per_pair"]["S2"]["epe"] == pytest.approx(errors[1], rel=1e-5)
    assert result["zero_flow"] == pytest.approx(
        {"epe": 2, "angular_error": np.degrees(np.arctan([1, 2, 3])).mean()}
    )
    assert "3 of 8 pairs" in output
    assert output.splitlines()[-3].split()[-2:] == [f"{np.mean(errors):.3f}", "2.000"]


@pytest.mark.parametrize("spelling", ["checkpoint={},{}", "checkpoint=[{}, {}]", "config=both.yaml"])
def test_several_checkpoints_share_one_table(cli, tmp_path, spelling):
    for name in ("middlebury", "kitti2015"):
        write_dataset(tmp_path / "sets" / name, name, numbers=[1])
    paths = [tmp_path / "runs" / name / "best.pt" for name in "ab"]
    for path, model in zip(paths, [load_model(CHECKPOINT), PWCNetSmall()], strict=True):
        save_model(model, path)
    keys = ["data=middlebury,kitti2015", "data.root=sets", "baseline=dis", "output=a.json", "device=cpu"]
    assert cli("evaluate", f"checkpoint={paths[1]}", *keys)[0] == 0
    alone = json.loads((tmp_path / "a.json").read_text())
    (tmp_path / "both.yaml").write_text("checkpoint:\n  - {}\n  - {}\n".format(*paths))
    code, output, _ = cli("evaluate", spelling.format(*paths), *keys, "pictures=worst")
    both = json.loads((tmp_path / "a.json").read_text())
    assert (code, both["checkpoints"]["b"]) == (0, alone)
    rows = [line.split() for line in output.splitlines()]
    assert [row for row in rows if row[0] == "metric"] == [["metric", "a", "b", "DIS", "zero", "flow"]]
    scores = [f"{both['metrics'][f'{label}/kitti2015/epe']:.3f}" for label in "ab"]
    assert scores[0] != scores[1] and ["kitti2015", "epe", "(px)", *scores] in [row[:5] for row in rows]
    assert [len(list((tmp_path / "worst" / label).iterdir())) for label in "ab"] == [2, 2]


def test_a_comma_in_a_file_s_name_makes_no_list(cli, tmp_path):
    shutil.copy(CHECKPOINT, tmp_path / "a,b.pt")
    assert "weights: a,b.pt" in cli("evaluate", "checkpoint=a,b.pt", "data.generator.val_pairs=1")[1]


def test_out_noc_comes_from_flow_noc_or_is_unavailable(cli, tmp_path):
    root = write_dataset(tmp_path / "set", "kitti2012", numbers=[1])
    output, result = evaluate(cli, tmp_path, "kitti2012")
    assert result["metrics"]["out_noc"] is None
    assert "unavailable" in output
    write_flow(root / "training/flow_noc/000001_10.png", np.full((40, 56, 2), 9))
    expected = {"epe": 1, "avg_all": 1, "out_all": 0, "out_noc": 100, "avg_noc": pytest.approx(9 * 2**0.5)}
    assert evaluate(cli, tmp_path, "kitti2012")[1]["zero_flow"] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "checkpoint=FILE"),
        (["checkpoint=absent.pt"], "absent.pt"),
        ([f"checkpoint={CHECKPOINT}", "output=."], "output=."),
        ([f"checkpoint={CHECKPOINT},absent.pt"], "absent.pt"),
        (["checkpoint=a.pt,./a.pt"], "a list of different weights"),
        (["checkpoint=~nobody-here/a.pt"], "~nobody-here"),
    ],
)
def test_a_mistake_is_named(cli, arguments, message):
    code, _, error = cli("evaluate", *arguments)
    assert code == 2
    assert message in error


@pytest.mark.parametrize("content", [b'{"commit": "abc"}', b"PK\x03\x04\xff"])
def test_output_replaces_nothing_but_an_earlier_result(cli, tmp_path, content):
    (tmp_path / "kept").write_bytes(content)
    code, _, error = cli("evaluate", f"checkpoint={CHECKPOINT}", "output=kept")
    assert code == 2
    assert "output=kept: exists" in error
    assert (tmp_path / "kept").read_bytes() == content
