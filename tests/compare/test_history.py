import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from flowtrain.compare import history
from flowtrain.compare.analysis.differences import packages
from flowtrain.compare.analysis.numerics import Numerics
from flowtrain.compare.analysis.samples import change_of
from flowtrain.compare.analysis.statistics import Interval
from flowtrain.compare.history_cache import Measurement
from flowtrain.compare.project.repository import WORKING_TREE
from flowtrain.compare.project.sides import Settings, Side, SideError
from flowtrain.compare.reports.charts import commit_times
from tests.compare.made_up import a_round, until_settled, verdict_of
from tests.compare.scripts import at

EFFECTS = {"# rise": 1.06, "# fall": 1 / 1.06, "# creep": 1.007}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWTRAIN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def trace(cli, project, tmp_path, monkeypatch):
    """Adds commits, and traces them with seeded times. Returns the code, JSON, text and what was measured."""
    random, measured = np.random.default_rng(0), []

    @contextmanager
    def open_harness(launcher, repository, revisions, settings):
        a, b = (project.git("show", f"{revision.commit}:train.py") for revision in revisions)
        for name, revision, text in zip("AB", revisions, (a, b), strict=True):
            if text.count("# broken") > text.count("# mended"):
                raise SideError(
                    Side(name, revision, None, [], None),
                    "exited with code 1. Its last lines:\n  a\n  KeyError",
                )
        subject = revisions[1].subject
        ratio = np.prod([effect ** (b.count(mark) - a.count(mark)) for mark, effect in EFFECTS.items()])
        ratio *= 1.05 if subject == "unlucky" and subject not in measured else 1
        measured.append(subject)
        verdict = "different" if subject == "wrong" else "bit-identical"
        facts = {"path": [str(tmp_path / "site")], "packages": packages([str(tmp_path / "site")])}
        found = SimpleNamespace(numerics=Numerics(verdict, False, False, 9, "the loss"), facts=[facts] * 2)
        yield SimpleNamespace(inspect=lambda profile: found, ratio=ratio, confidence=settings.confidence)

    def conclude(harness, found):
        source = (a_round([1.0], [harness.ratio * noise]) for noise in random.normal(1, 0.003, 50))
        change = change_of(until_settled(source, confidence=harness.confidence), harness.confidence)
        known = {
            "numerics": found.numerics,
            "a": SimpleNamespace(seconds=1),
            "phase": "forward",
            "culprits": {},
        }
        return SimpleNamespace(change=change, verdict=verdict_of(change), **known)

    monkeypatch.setattr(history, "open_harness", open_harness)
    monkeypatch.setattr(history, "time_and_conclude", conclude)

    def run(*marks, command="train.py", options=()):
        for mark in marks:
            project.commit(mark, ("train.py", "", f"# {mark}\n"))
        before = len(measured)
        outputs = ["--repo", project.folder, "--json", "h.json", "--html", "h.html", *options]
        code, output, _ = cli("history", f"{project.base}..", *outputs, "--", "python", command)
        return (
            code,
            json.loads((tmp_path / "h.json").read_text()),
            " ".join(output.split()),
            measured[before:],
        )

    return run


def changes(report):
    return [(one["subject"], one["verdict"]) for one in report["changes"]]


def test_a_rise_and_its_fall_are_found_and_a_fluke_is_not(trace, project, tmp_path):
    code, report, _, measured = trace("fine", "rise", "unlucky", "</title><b>", "fall")
    assert (code, changes(report)) == (1, [("rise", "slower"), ("fall", "faster")])
    assert report["changes"][1]["commit"] == project.git("rev-parse", "HEAD")
    assert [measured.count(name) for name in ("fine", "rise", "unlucky")] == [1, 2, 2]
    page = (tmp_path / "h.html").read_text()
    assert page.count("<circle") == 6 and "<b>" not in page


def test_a_second_call_measures_only_what_is_new(trace, project, tmp_path):
    trace("fine", "rise")
    (project.folder / "README.md").write_text("Only words")
    project.commit("documents")
    code, report, _, measured = trace("later")
    assert (code, changes(report), measured) == (1, [("rise", "slower")], ["later"])
    everything = ["fine", "rise", "rise", "later"]
    assert trace(command="other.py")[3] == trace(options=["--fresh"])[3] == everything
    (tmp_path / "site/torch-9.dist-info").mkdir(parents=True)
    (tmp_path / "site/torch-9.dist-info/METADATA").write_text("Name: torch\nVersion: 9\n")
    assert trace()[3] == everything


def test_a_commit_that_does_not_run_is_skipped_and_hides_no_change(trace):
    code, report, output, _ = trace("fine", "broken", "fall", "mended")
    assert (code, changes(report)) == (4, [("mended", "faster")])
    assert report["changes"][0]["parent"] == report["commits"][0]["commit"]
    assert "exited with code 1: KeyError" in output and "may come from a skipped commit" in output


def test_changed_results_are_listed_apart(trace):
    code, report, _, _ = trace("fine", "wrong")
    assert (code, changes(report), [one["subject"] for one in report["result_changes"]]) == (3, [], ["wrong"])


def test_small_changes_that_add_up_are_pointed_out(trace):
    code, report, output, _ = trace(*["creep"] * 8)
    assert (code, changes(report)) == (0, [])
    assert "the other commits add up to +5." in output


@pytest.mark.parametrize(
    ("rest", "expected"),
    [(Interval(0.02, -0.01, 0.05), 1.1), (Interval(0.02, 0.01, 0.03), 1.01 * 1.1 * 1.01)],
)
def test_the_plot_adds_up_small_changes_only_if_they_are_more_than_noise(rest, expected):
    noise = Measurement("a", "", "", "same", change=Interval(0.01, 0, 0.02))
    rise = Measurement("b", "", "", "slower", change=Interval(0.1, 0.09, 0.11))
    first, last = replace(noise, parent_seconds=0.001), Measurement("c", "", "", "same")
    result = history.History(WORKING_TREE, [rise], [], [first, rise, noise, last], rest, Settings())
    assert commit_times(result)[1][-1].mean == pytest.approx(expected)


@pytest.mark.slow
def test_a_real_script(cli, project, tmp_path, leftovers):
    wrong = project.commit("wrong", at("backward", "gradient = 1.5 * gradient"))
    arguments = [
        "HEAD~1..HEAD",
        "--repo",
        project.folder,
        "--budget",
        "1s",
        "--steps",
        "2",
        "--json",
        "h.json",
    ]
    for is_stored in (False, True):
        assert cli("history", *arguments, "--", sys.executable, "train.py")[0] == 3
        [found] = json.loads((tmp_path / "h.json").read_text())["result_changes"]
        assert (found["commit"], found["is_stored"]) == (wrong, is_stored)
