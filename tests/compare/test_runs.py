import json
import shlex

import pytest

from flowtrain.compare.analysis.projection import project_epochs, project_steps
from flowtrain.compare.analysis.recorded_runs import read_run
from flowtrain.compare.analysis.statistics import Interval
from tests.compare.made_up import a_round, an_epoch, write_run
from tests.helpers import FIXTURES

STEADY = [an_epoch(number) for number in range(1, 7)]


def words(output):
    return " ".join(output.split())


def test_two_runs_are_set_side_by_side_with_no_cause_claimed(cli, tmp_path):
    arguments = ["train", "run_dir=x", "profile=all", "data.root=my data"]
    write_run(tmp_path / "lr=1", STEADY, commit="a" * 40, arguments=arguments, versions={"torch": "2.11"})
    slower = [an_epoch(n, backward=63.4, loss=1.0 + (n > 2)) for n in range(1, 5)]
    write_run(tmp_path / "b", slower, {"seed": 1}, commit="b" * 40, versions={"torch": "2.13"})
    code, output, _ = cli(
        "compare", "lr=1", "b", "--json", "r.json", "--html", "r.html", "--markdown", "r.md"
    )
    assert code == 0
    expected = [
        "100.0 s in A and 103.4 s in B (+3.4%)",
        "does not show a cause",
        "backward 60.00 63.40 +3.40",
    ]
    for text in [*expected, "seed 0 1", "versions.torch 2.11 2.13", "ends at step 300", "A: None seen."]:
        assert text in words(output)
    assert shlex.split(output.splitlines()[-1]) == [
        "flowtrain",
        "compare",
        "a" * 12,
        "b" * 12,
        "data.root=my data",
        "--run",
        "lr=1",
    ]
    assert json.loads((tmp_path / "r.json").read_text())["change"] == pytest.approx(0.034)
    assert (tmp_path / "r.html").read_text().count("<svg") == 2


@pytest.mark.parametrize(
    ("epochs", "finding"),
    [
        ([an_epoch(n, forward=30 + 2 * n) for n in range(1, 7)], "B: Its steps drift by +7.8%"),
        (
            [*STEADY[:3], an_epoch(4, data_wait=60)],
            "Epoch 4 took 150.0 s where 100.0 s is usual; data wait grew",
        ),
        (
            [*STEADY[:2], an_epoch(3, longest=9)],
            "stalled in 1 of 3 epochs; the longest, in epoch 3, took 9,000 ms",
        ),
        ([an_epoch(n, validation=50) for n in (1, 2)], "train.steps_per_epoch=60 --epochs"),
    ],
)
def test_what_is_uneven_is_said(cli, tmp_path, epochs, finding):
    assert finding in words(
        cli("compare", write_run(tmp_path / "a", STEADY), write_run(tmp_path / "b", epochs))[1]
    )


def test_runs_of_one_commit_are_settled_by_a_repeat(cli, tmp_path):
    runs = [
        write_run(tmp_path / name, STEADY, commit="a" * 40, arguments=["train", "seed=3"]) for name in "ab"
    ]
    assert f"flowtrain train seed=3 run_dir={runs[0]}-again && flowtrain compare" in cli("compare", *runs)[1]
    (runs[1] / "uncommitted.patch").write_text("an edit")
    assert "-again" not in cli("compare", *runs)[1]


def test_a_run_of_format_1_is_read(cli):
    code, output, _ = cli("compare", FIXTURES / "run_format_1", FIXTURES / "run_format_1")
    assert code == 0
    assert "The mean loss is identical" in output


def test_records_saved_on_windows_or_cut_by_a_crash_are_read(tmp_path):
    path = write_run(tmp_path / "a", STEADY) / "epochs.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n") + b'{"format_ver')
    assert read_run(tmp_path / "a").epochs == STEADY


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("epochs.jsonl", "", "has not finished an epoch"),
        ("epochs.jsonl", "nonsense\n", "line 1 is not an epoch's record"),
        ("epochs.jsonl", "[]\n", "line 1 is not an epoch's record"),
        ("epochs.jsonl", '{"epoch": 1}\n', "it has no 'step'"),
        ("epochs.jsonl", json.dumps(STEADY[0] | {"steps": 0}), "line 1 is not an epoch's record"),
        ("epochs.jsonl", json.dumps(STEADY[0] | {"train": {"loss": "1", "epe": 1}}), "line 1 is not"),
        ("epochs.jsonl", '{"format_version": 2}\n', "upgrade flowtrain"),
        ("run.json", "{", "run.json: is damaged"),
        ("config.yaml", "a: [", "config.yaml: is damaged"),
    ],
)
def test_a_damaged_run_is_named(cli, tmp_path, file, content, message):
    (write_run(tmp_path / "b", STEADY) / file).write_text(content)
    code, _, error = cli("compare", write_run(tmp_path / "a", STEADY), "b")
    assert code == 2
    assert error.startswith("error: b") and message in error


def test_29_hours_become_30_and_validation_stays(tmp_path):
    hour = 3600
    epochs = [an_epoch(n, data_wait=0, forward=9 * hour, backward=20 * hour, validation=hour) for n in (1, 2)]
    found = project_steps(
        Interval(1 / 29, 0, 2 / 29), 0.1, [9, 9], read_run(write_run(tmp_path / "a", epochs))
    )
    after = found.b_seconds
    assert [time / hour for time in (found.a_seconds, after.mean, after.low, after.high)] == pytest.approx(
        [30, 31, 30, 32]
    )


def test_a_slower_checkpoint_of_a_short_epoch_is_not_scaled_to_a_long_one(tmp_path):
    rounds = [a_round([1.0], [3.0], "checkpoint")] * 3
    found = project_epochs(Interval(2, 2, 2), 1.0, rounds, read_run(write_run(tmp_path / "a", STEADY)))
    assert (found.a_seconds, found.b_seconds.mean) == pytest.approx((100, 102))


@pytest.mark.parametrize(
    ("arguments", "repeated"),
    [
        (["--config-dir", "my conf", "model=mine"], ["--config-dir=my conf", "model=mine"]),
        (["-m", "seed=0,1"], ["config=a/config.yaml"]),
    ],
)
def test_the_suggested_command_trains_what_the_run_did(cli, tmp_path, arguments, repeated):
    for name in "ab":
        write_run(tmp_path / name, STEADY, commit="a" * 40, arguments=["train", *arguments])
    command = shlex.split(cli("compare", "a", "b")[1].splitlines()[-1])
    assert command[2 : command.index("&&") - 1] == repeated


def test_runs_whose_own_code_differs_did_not_run_the_same_code(cli, tmp_path):
    for name in "ab":
        facts = {"commit": "a" * 40, "arguments": ["train", "model=net.yaml"], "own_code": {"net": name}}
        write_run(tmp_path / name, STEADY, **facts)
    output = words(cli("compare", "a", "b")[1])
    assert "own_code.net a b" in output and "the same code" not in output
    assert output.endswith("flowtrain compare COMMIT_A COMMIT_B -- flowtrain train model=net.yaml")
