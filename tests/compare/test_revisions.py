"""The whole path, on a throwaway repository. No test depends on how long anything took."""

import json
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import planted_commits as plant
import pytest

from flowtrain.cli.signals import stopping_like_ctrl_c
from flowtrain.compare.comparison import time_and_conclude
from flowtrain.compare.experiment import Settings, open_experiment
from flowtrain.compare.processes import Launcher, SideError
from flowtrain.compare.reports.formats import as_text
from flowtrain.compare.reports.revisions import report_revisions
from flowtrain.compare.repository import WORKING_TREE, Repository
from flowtrain.errors import FlowtrainError
from tests.compare.made_up import an_epoch, write_run

pytestmark = pytest.mark.usefixtures("leftovers")
BRIEFLY = ["--budget", "1s", "--steps", "2"]
SUBJECT = "<b>Speed</b> up | @someone"
IDLE = [
    "configs/loss/robust.yaml",
    "flowtrain/models/pwcnet.py",
    "flowtrain/ops/cuda.py",
    "kernels/correlation.cu",
]
HANG = plant.in_phase("forward", "__import__('time').sleep(600)")


@pytest.fixture(scope="module")
def launcher():
    """Shared, since it takes seconds to start."""
    with Launcher(timeout_seconds=120) as one:
        yield one


@pytest.fixture
def inspect(launcher, planted, tiny):
    def run(*edits, launcher=launcher, then=lambda _, findings: findings):
        planted.edit(*edits)
        repository = Repository(planted.folder)
        sides = repository.resolve("HEAD"), WORKING_TREE
        with open_experiment(launcher, repository, sides, Settings(tiny)) as experiment:
            return then(experiment, experiment.inspect(profile=False))

    return run


def test_more_work_is_counted_exactly_and_reported_in_every_format(cli, planted, tiny, tmp_path):
    edits = [*plant.SAVE_AFTER_THE_KERNEL, *(plant.comment(file=name) for name in IDLE)]
    edits += [
        plant.in_phase("backward", plant.products(3)),
        ("configs/tuning/quickstart_pwcnet_small.yaml", "200", "201"),
    ]
    planted.commit(SUBJECT, *edits)
    planted.edit(HANG)  # the user's own edit, which is in neither side
    status = planted.git("status", "--porcelain", "--ignored")
    write_run(tmp_path / "run", [an_epoch(1, backward=29 * 3600 - 40)])
    outputs = ["--json", "r.json", "--markdown", "r.md", "--html", "out/r.html", "--run", "run"]
    code, output, progress = cli(
        "compare", "HEAD~1", *tiny, "HEAD", "--repo", planted.folder, *BRIEFLY, *outputs
    )

    report = json.loads((tmp_path / "r.json").read_text())
    assert code == {"same": 0, "faster": 0, "slower": 1, "inconclusive": 4}[report["verdict"]]
    assert report["numerics"]["verdict"] == "bit-identical"
    changed = {
        o["operator"]: o for o in report["operators"] if o["calls"][0] != o["calls"][1] or any(o["shapes"])
    }
    assert changed.keys() == {"mm", "ones"}
    assert (changed["mm"]["phase"], changed["mm"]["calls"]) == ("backward", [0, 3])
    assert changed["mm"]["allocated_bytes"] == [0, 3 * 128 * 128 * 4]
    assert changed["mm"]["shapes"] == [{}, {"128x128, 128x128": 3}]
    for name in ("correlation forward", "correlation backward"):
        [found] = [one for one in report["operators"] if one["operator"] == name]
        assert [(level["level"], level["calls"]) for level in found["levels"]] == [(2, [1, 1]), (3, [1, 1])]
    assert report["differences"] == [{"key": "train.plateau_steps", "a": 200, "b": 201}]
    assert report["files_not_run"] == IDLE
    assert len(report["rounds"]) == 3
    for side in (one[name] for one in report["rounds"] for name in "ab"):
        assert [sum(step) for step in zip(*side["phase_seconds"].values(), strict=True)] == pytest.approx(
            side["seconds"]
        )

    for text in (SUBJECT, "29.0 h becomes", "kernels/correlation.cu changed but did not run", "unavailable"):
        assert text in " ".join(output.split())
    assert "round 3" in progress
    page = (tmp_path / "out" / "r.html").read_text()
    assert page.count("<svg") == 3 and "<b>" not in page and "http" not in page.replace("http-equiv", "")
    assert "`<b>Speed</b> up \\| @someone`" in (tmp_path / "r.md").read_text()
    assert planted.git("status", "--porcelain", "--ignored") == status


def test_whole_epochs_of_the_working_tree_with_a_wrong_gradient(cli, planted, tiny, monkeypatch):
    planted.edit(plant.WRONG_GRADIENT)
    monkeypatch.chdir(planted.folder)  # whose code must not reach side A
    code, output, _ = cli(
        "compare", "HEAD", *tiny, "train.workers=1", "--epochs", "--budget", "1s", "--json", "r.json"
    )
    report = json.loads((planted.folder / "r.json").read_text())
    assert code == 3
    assert "first tensor that differs is correlation backward at level 3" in " ".join(output.split())
    assert [one["key"] for one in report["differences"]] == ["kernel_hash"]
    assert {"validation", "checkpoint", "forward"} <= {one["phase"] for one in report["phases"]}
    assert {one["order"] for one in report["rounds"]} == {"AB", "BA"}
    assert not report["files_not_run"]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (
            ("configs/train.yaml", "backend: auto", "backend: reference"),
            ("within rounding", None, False, False),
        ),
        (
            ("configs/train.yaml", "seed: 0", "seed: 1"),
            ("different", "the initial value of encoder.0.0.0.weight", True, True),
        ),
        (
            ("configs/model/pwcnet_small.yaml", "features: 24", "features: 16"),
            ("not comparable", None, False, True),
        ),
        (("configs/loss/epe.yaml", "1.0e-4", "1.0e-1"), ("different", "the loss in step 1", False, False)),
        (
            ("configs/tuning/quickstart_pwcnet_small.yaml", "[0.9,", "[0.8,"),
            ("different", "the update of encoder.0.0.0.weight in step 2", False, False),
        ),
    ],
)
def test_numerics(inspect, edit, expected):
    found = inspect(edit).numerics
    assert (
        found.verdict,
        found.first_tensor,
        found.batches_changed,
        found.initial_weights_changed,
    ) == expected


def test_a_reader_that_swaps_u_and_v_changes_the_results(inspect):
    line = "        return Sample(self.name, first, second, flow"
    found = inspect(("flowtrain/data/pair_files.py", line, f"{line}[..., ::-1].copy()")).numerics
    assert (found.passes, found.first_tensor) == (False, "`flow` of the batch that was read in step 1")


def test_recorded_steps_have_no_tf32_or_autotuning(inspect):
    is_rough = "(torch.backends.cudnn.allow_tf32 or torch.backends.cudnn.benchmark)"
    assert inspect(
        (plant.STEP, "scaled.backward()", f"(scaled * (1 + {is_rough})).backward()")
    ).numerics.passes


def test_a_gradient_that_is_not_finite_is_a_difference_though_it_cannot_be_timed(inspect):
    edit = plant.STEP, "scaled.backward()", "(scaled * float('nan')).backward()"
    result = inspect(edit, then=time_and_conclude)
    assert (result.exit_code, result.numerics.verdict) == (3, "different")
    assert "Time: not measured. B, the working tree, failed: training diverged" in as_text(
        report_revisions(result)
    )


def test_a_revision_from_before_the_protocol_was_named_is_driven(inspect):
    assert inspect(("flowtrain/version.py", "COMPARE_PROTOCOL = 1", "")).numerics.verdict == "bit-identical"


def test_a_variable_set_on_import_reaches_torch(inspect, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    edit = (
        "flowtrain/version.py",
        "",
        "import os\nos.environ.update(OMP_NUM_THREADS='1', MKL_NUM_THREADS='1')\n",
    )
    with Launcher(timeout_seconds=120) as launcher:
        assert inspect(edit, launcher=launcher).facts[1]["hardware"]["threads"] == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            plant.in_phase("forward", "1 / 0"),
            r'failed: .*"flowtrain/training/step.py".*ZeroDivisionError',
        ),
        (plant.in_phase("forward", "("), r"failed: .*SyntaxError"),
        (
            plant.in_phase("forward", "__import__('ctypes').string_at(0)"),
            r"died: Segmentation fault.*step.py",
        ),
        (plant.in_phase("forward", "__import__('os')._exit(7)"), "exited with code 7"),
        (("configs/train.yaml", "seed: 0", "seed: -1"), "failed: seed must be from 0"),
        (("flowtrain/version.py", "PROTOCOL = 1", "PROTOCOL = 2"), "failed: it needs compare protocol 2"),
    ],
)
def test_a_side_that_does_not_run_is_named_with_the_cause(inspect, edit, message):
    with pytest.raises(SideError, match=f"(?s)^B, the working tree, {message}"):
        inspect(edit)


def test_a_hang_is_ended_and_located(launcher, planted, tiny, monkeypatch):
    planted.edit(HANG)
    with (
        open_experiment(launcher, Repository(planted.folder), [WORKING_TREE] * 2, Settings()) as experiment,
        launcher.trial(experiment.sides[0], {"kind": "steps", "overrides": tiny, "steps": 1}) as trial,
    ):
        trial.receive()
        monkeypatch.setattr(launcher, "timeout_seconds", 1)
        with pytest.raises(SideError, match=r"(?s)hangs: no progress in 1 s.*training/step.py"):
            trial.step()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_comparison_leaves_nothing(planted, tiny, tmp_path, leftovers, number):
    # With side A frozen, and B hanging beside a child of its own.
    mark = tmp_path / "hanging"
    planted.edit(HANG, plant.in_phase("augmentation", f"__import__('os').fork(); open({str(mark)!r}, 'w')"))
    process = subprocess.Popen(
        [sys.executable, "-m", "flowtrain", "compare", "HEAD", *tiny],
        cwd=planted.folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    while process.poll() is None and not mark.exists():
        time.sleep(0.05)
    assert len(leftovers()) >= 4
    for _ in range(2):  # an impatient user
        process.send_signal(number)
        time.sleep(0.01)
    error = process.communicate()[1]
    if number == signal.SIGKILL:
        for _ in range(600):  # the launcher cleans up, in its own time
            time.sleep(0.05 * bool(leftovers()))
    else:
        assert (process.returncode, error.splitlines()[-1]) == (130, "interrupted")
    assert not leftovers()


def test_a_cancelled_job_stops_as_on_ctrl_c():
    with pytest.raises(KeyboardInterrupt), stopping_like_ctrl_c():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_epochs_that_would_take_days_are_refused(planted):
    findings = SimpleNamespace(facts=[{"steps_per_epoch": 2779}], step_seconds=20, has_workers=False)
    with (
        Launcher(timeout_seconds=120) as launcher,
        open_experiment(
            launcher, Repository(planted.folder), [WORKING_TREE] * 2, Settings(whole_epochs=True)
        ) as experiment,
        pytest.raises(FlowtrainError, match=r"about 92.63 h; shorten the epoch"),
    ):
        experiment.time(findings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare"], "expected one or two revisions"),
        (["compare", "HEAD", "nonesuch"], "nonesuch: no such revision"),
        (["compare", "HEAD", "--repo", "/"], "/: not a git repository"),
        (["compare", "HEAD", "--budget", "soon"], "--budget must be a time"),
        (["compare", "HEAD", "--margin", "nan"], "--margin must be a percentage"),
        (["compare", "HEAD", "--run", "nowhere"], "nowhere: no such run directory"),
        (["compare", "HEAD", "--json", "kernels"], "kernels: cannot be written"),
        (["bisect", "HEAD"], "expected a good revision"),
        (["bisect", "HEAD", "@"], "are the same commit"),
        (["bisect", "HEAD", "HEAD~1"], "is not an ancestor"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(cli, planted, monkeypatch, arguments, message):
    planted.commit("second")
    monkeypatch.chdir(planted.folder)
    code, _, error = cli(*arguments)
    assert code == 2
    assert error.startswith("error: ") and message in error
