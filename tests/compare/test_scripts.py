"""`time` and `compare` on a foreign script. No test depends on how long anything took."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from lib.planted_commits import END, products

from flowtrain.compare.comparison import time_and_conclude
from flowtrain.compare.project.sides import SideError
from flowtrain.compare.reports.formats import as_text
from flowtrain.compare.reports.page import render
from tests.compare.scripts import FAKE_CLOCK, at

pytestmark = pytest.mark.usefixtures("leftovers")
SUBJECT = "<b>Speed</b> up | @someone"
UNTIDY = """import sys, torch
from torch import nn
from torch.nn.modules import module as hooks
from torch.utils.data import DataLoader, TensorDataset
from descent import Descent
from model import Net, Scale

torch.manual_seed(3)
maker, judge = Net(), nn.Sequential(Scale(), nn.Linear(1, 1))
first, second = (Descent(net.parameters(), {"lr": 0.01}) for net in (maker, judge))
loader = DataLoader(TensorDataset(torch.randn(48, 8)), 4, shuffle=True, num_workers=1)
scale = Scale.forward
Scale.forward = lambda self, x: seen.append(len(hooks._global_forward_pre_hooks)) or scale(self, x)
seen, log = [], open(sys.argv[1], "a")
for epoch in range(3):
    for number, (x,) in enumerate(loader, 1):
        judge(maker(x)).square().mean().backward()
        if number % 2 == 0:
            first.step(), second.step()
            maker.zero_grad(), judge.zero_grad()
            with torch.no_grad():
                maker.eval()(x).cumsum(0)
            maker.train()
print(max(seen), maker.head.weight.tolist(), file=log, flush=True)
"""


def test_time_follows_an_untidy_script_and_does_not_change_it(cli, project, tmp_path):
    (project.folder / "untidy.py").write_text(UNTIDY)
    command = [sys.executable, "-m", "untidy"]
    subprocess.run([*command, tmp_path / "alone"], cwd=project.folder, check=True)
    options = ["--repo", project.folder, "--json", "t.json", "--html", "t.html"]
    code, output, _ = cli("time", *options, "--", *command, tmp_path / "watched")
    assert code == 0
    assert (tmp_path / "watched").read_text() == (tmp_path / "alone").read_text()

    report = json.loads((tmp_path / "t.json").read_text())
    assert (len(report["samples"]["seconds"]), report["facts"]["steps_per_epoch"]) == (15, 6)
    assert list(report["phase_seconds"]) == ["data_wait", "forward", "backward", "optimizer", "other"]
    assert sum(report["phase_seconds"].values()) == pytest.approx(report["step_seconds"]["mean"])
    calls = {(one["name"], one["phase"]): one["calls"] for one in report["operators"]}
    assert (calls["linear", "forward"], calls["linear", "other"], calls["cumsum", "other"]) == (6, 2, 1)
    modules = {(one["name"], one["phase"]) for one in report["modules"]}
    assert modules >= {("maker.body.1", "forward"), ("maker.scale", "backward"), ("judge.1", "backward")}
    assert {(one["name"], one["phase"]) for one in report["functions"]} >= {("Double", "backward")}
    assert f"the command made {tmp_path / 'watched'}" in " ".join(output.split())


def test_more_work_is_placed_exactly_and_reported_in_every_format(cli, project, tmp_path, monkeypatch):
    project.commit("a clock", ("model.py", END, FAKE_CLOCK), at("forward", "spend(0.2)"))
    project.commit(
        SUBJECT,
        at("backward", f"spend(0.02)\n        {products(3)}"),
        at("before", "assert sys.argv[1:] == ['--amp', 'on']"),
    )
    project.edit(at("step", "1 / 0"))  # the user's own edit, which is in neither side
    (project.folder / "last.pt").write_text("a week of training")
    status = project.git("status", "--porcelain", "--ignored")
    monkeypatch.chdir(project.folder)
    outputs = [f"--{name}={tmp_path / name}" for name in ("json", "markdown", "html")]
    options = ["--budget", "1s", "--steps", "2", "--b", "--amp on", *outputs]
    code, output, progress = cli(
        "compare", "HEAD~1", "HEAD", *options, "--", sys.executable, project.folder / "train.py"
    )

    report = json.loads((tmp_path / "json").read_text())
    assert (code, report["verdict"], report["phase"]) == (1, "slower", "backward")
    assert report["change"]["mean"] == pytest.approx(0.1)
    assert report["numerics"]["verdict"] == "bit-identical"
    for kind, names in {"operators": {"mm", "ones"}, "functions": {"Double"}, "modules": {"scale"}}.items():
        changed = [one for one in report[kind] if any(one["shapes"])]
        assert {(one["operator"], one["phase"]) for one in changed} == {(name, "backward") for name in names}
    [product] = [one for one in report["operators"] if one["operator"] == "mm"]
    assert product["shapes"] == [{}, {"128x128, 128x128": 3}]
    assert product["allocated_bytes"][1] - product["allocated_bytes"][0] == 3 * 128 * 128 * 4
    for side in (one[name] for one in report["rounds"] for name in "ab"):
        assert [sum(step) for step in zip(*side["phase_seconds"].values(), strict=True)] == pytest.approx(
            side["seconds"]
        )

    assert (
        SUBJECT in output
        and "for the loader's 10 steps" in " ".join(output.split())
        and "round 3" in progress
    )
    page = (tmp_path / "html").read_text()
    assert page.count("<svg") == 3 and "<b>" not in page and "http" not in page.replace("http-equiv", "")
    assert "`<b>Speed</b> up \\| @someone`" in (tmp_path / "markdown").read_text()
    assert project.git("status", "--porcelain", "--ignored") == status
    assert (project.folder / "last.pt").read_text() == "a week of training"


def test_each_side_imports_its_own_revision_of_an_editable_install(project, harness, tmp_path):
    (project.folder / "src").mkdir()
    project.commit("a package", ("src/mine.py", END, "print('committed')\n"))
    project.edit(("src/mine.py", "committed", "edited"))
    python = environment(tmp_path / "venv", project.folder / "src", "1")
    with harness("python", "-c", "import mine", pythons=(python, python)) as one:
        for side, output in zip(one.sides, ("committed\n", "edited\n"), strict=True):
            with one.program.start(side, None) as process:
                assert process.run_to_its_end() == output


@pytest.mark.slow
def test_a_wrong_gradient_is_traced_to_its_module_though_the_project_is_installed_as_editable(
    project, harness, tmp_path
):
    (project.folder / "src").mkdir()
    project.git("mv", "model.py", "src")
    project.commit("moves")
    project.edit(("src/model.py", "return 2 * gradient", "return 2.04 * gradient"))
    pythons = [
        environment(tmp_path / name, project.folder / "src", version) for name, version in ("a1", "b2")
    ]
    with harness("python", "train.py", pythons=pythons) as one:
        found = one.inspect()
    assert (found.numerics.verdict, found.numerics.module, found.numerics.module_pass) == (
        "different",
        "scale",
        "backward",
    )
    assert found.numerics.first_tensor.startswith("the gradient of body.1.")
    assert [facts["packages"]["some-package"] for facts in found.facts] == ["1", "2"]


@pytest.mark.slow
def test_a_loader_worker_that_has_ended_still_counts_as_the_scripts_own_load(project, harness):
    works = "[t for t in [time.process_time() + 0.02] for _ in iter(lambda: time.process_time() < t, False)]"
    collate = f"lambda rows: {works} and torch.utils.data.default_collate(rows)"
    project.edit(
        ("train.py", "shuffle=True", f"num_workers=1, collate_fn={collate}"), at("before", "import time")
    )
    with harness() as one, one.program.start(one.sides[1], None) as process:
        process.wait_for_the_first_step()
        process.take_steps(24)  # into the third epoch, and so the third worker
        assert process.own_load_seconds() > 20 * 0.02


def environment(folder, editable, version):
    """A Python that has this one's packages, the project as an editable one, and another in this version."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "more.pth").write_text(f"{sysconfig.get_path('purelib')}\n{editable}\n")
    (packages / "some_package-0.dist-info").mkdir()
    (packages / "some_package-0.dist-info/METADATA").write_text(f"Name: Some_Package\nVersion: {version}\n")
    return folder / "bin" / "python"


def test_a_project_that_is_installed_as_a_copy_is_refused(project, harness, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (project.folder / "src").mkdir()
    project.git("mv", "model.py", "src")
    project.commit("moves")
    (tmp_path / "site/model.py").write_text((project.folder / "src/model.py").read_text())
    project.edit(("src/model.py", "", "# faster"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with (
        harness() as one,
        pytest.raises(SideError, match=r"B, .* uses .*site/model.py in place of its own src/model.py"),
    ):
        one.inspect(profile=False)


@pytest.mark.slow
def test_a_changed_batch_is_named(project, harness):
    project.edit(("train.py", "shuffle=True", "shuffle=False"))
    with harness() as one:
        found = one.inspect(profile=False).numerics
    assert (found.verdict, found.first_tensor) == ("different", "`[0]` of batch 1")


@pytest.mark.slow
def test_a_gradient_that_is_not_finite_is_a_difference_though_it_cannot_be_timed(project, harness):
    project.edit(
        at("backward", "gradient = gradient * float('nan')"), at("step", "assert net.head.bias.isfinite()")
    )
    with harness() as one:
        result = time_and_conclude(one, one.inspect(profile=False))
    assert (result.exit_code, result.numerics.verdict) == (3, "different")
    assert "Time: not measured. B, the working tree, exited with code 1" in as_text(
        render("revisions", result)
    )


@pytest.mark.slow
def test_a_compiled_network_keeps_its_one_graph_and_recorded_steps_have_no_tf32(project, harness):
    compiles = "graphs = []; keep = lambda graph, _: graphs.append(graph) or graph\n"
    compiles += "net = torch.compile(net, backend=keep, fullgraph=True)"
    project.edit(at("before", compiles), at("step", "assert len(graphs) == 1"))
    project.edit(
        ("train.py", ".mean().backward()", ".mean().mul(1 + torch.backends.cudnn.allow_tf32).backward()")
    )
    with harness() as one:
        found = one.inspect()
    assert found.numerics.passes
    assert "scale" in {place.operator for place in found.profiles[1].modules.costs}


@pytest.mark.slow
def test_two_ranks_under_torchrun_in_a_wrapper_that_sets_pythonpath(project, harness, tmp_path, monkeypatch):
    joins = (
        "torch.distributed.init_process_group('gloo'); net = torch.nn.parallel.DistributedDataParallel(net)"
    )
    wrapper = "export PYTHONPATH=.\ntorchrun --master-port 29500 --nproc-per-node 2 train.py\n"
    wrapper += f"touch '{tmp_path}/went on'"
    (project.folder / "run.sh").write_text(wrapper)
    project.commit("two ranks", at("before", joins))
    project.edit(at("forward", products(1)))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with harness("sh", "run.sh", steps=2) as one:
        result = time_and_conclude(one, one.inspect(), briefly=True)
    assert (result.numerics.verdict, result.a.facts["hardware"]["ranks"]) == ("bit-identical", 2)
    assert [one.operator for one in result.modules if one.work_changed] == ["scale"]
    assert not (tmp_path / "went on").exists()
