import json
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from lib.planted_commits import comment

from flowtrain.compare import bisection
from flowtrain.compare.analysis.numerics import Numerics
from flowtrain.compare.analysis.statistics import relative_change
from flowtrain.compare.project.repository import Repository
from flowtrain.compare.project.sides import Settings, Side, SideError
from tests.compare.made_up import a_round, until_settled, verdict_of
from tests.compare.scripts import at

MARKS = "train.py"


@pytest.mark.slow
def test_a_change_of_numerics_is_found_past_a_commit_that_does_not_run(cli, project, tmp_path, leftovers):
    crash = at("before", "1 / 0")
    project.commit("breaks", crash)
    project.commit("mends", (crash[0], crash[2], crash[1]))
    culprit = project.commit("wrong", at("backward", "gradient = 1.5 * gradient"))
    project.commit("later")
    arguments = [project.base, "HEAD", "--repo", project.folder, "--for", "numerics", "--steps", "2"]
    code, output, _ = cli("bisect", *arguments, "--json", "r.json", "--", sys.executable, "train.py")
    report = json.loads((tmp_path / "r.json").read_text())
    assert (code, report["culprit"]["commit"], report["confirmed"]) == (0, culprit, True)
    assert report["confirmation"]["a"]["revision"]["subject"] == "mends"
    assert f"Culprit: {culprit[:12]} wrong changed the numerics" in output


@pytest.fixture
def search(project, monkeypatch):
    """Bisects with seeded times: each "# slow" in a commit's MARKS adds 3.4%, and "# broken" fails."""
    random, disturbed = np.random.default_rng(0), []

    @contextmanager
    def open_harness(launcher, repository, revisions, settings):
        a, b = (project.git("show", f"{revision.commit}:{MARKS}") for revision in revisions)
        if b.count("# broken") > b.count("# mended"):
            raise SideError(Side("B", revisions[1], None, [], None), "failed: it is broken")
        ratio = 1.034 ** (b.count("# slow") - a.count("# slow") - b.count("# fast") + a.count("# fast"))

        def time(found, is_settled=None, briefly=False):
            if "# unlucky" in b.splitlines()[-1] and not disturbed:
                disturbed.append(b)
                return [a_round([1.0], [noise]) for noise in (0.8, 1.0, 1.2)]
            source = (a_round([1.0], [ratio * noise]) for noise in random.normal(1, 0.015, 50))
            return until_settled(source, is_settled)

        found = SimpleNamespace(
            numerics=Numerics("within rounding" if "# on a GPU" in a else "bit-identical")
        )
        yield SimpleNamespace(inspect=lambda profile=True: found, time=time)

    def conclude(harness, found, briefly=False, is_settled=None):
        change = relative_change([one.log_ratio for one in harness.time(found, is_settled)])
        return SimpleNamespace(change=change, verdict=verdict_of(change), numerics=found.numerics)

    monkeypatch.setattr(bisection, "open_harness", open_harness)
    monkeypatch.setattr(bisection, "time_and_conclude", conclude)
    monkeypatch.setattr(bisection, "Comparison", SimpleNamespace)

    def run(*marks, good=project.base, goal="auto"):
        for mark in marks:
            project.commit(mark, (MARKS, "", f"# {mark}\n"))
        repository = Repository(project.folder, is_flowtrain=False)
        return bisection.bisect(repository, *map(repository.resolve, (good, "HEAD")), Settings(), goal)

    return run


@pytest.mark.parametrize("place", [0, 2, 5, 7])
def test_one_slow_commit_is_found_among_eight(search, place):
    result = search(*("slow" if number == place else "fine" for number in range(8)))
    assert (result.culprit.subject, result.exit_code, len(result.probes)) == ("slow", 0, 3)


def test_a_wrong_guess_on_a_disturbed_machine_is_timed_again(search):
    result = search("fine", "fine", "slow", "unlucky", "fine", "fine", "fine", "fine")
    assert (result.culprit.subject, result.exit_code) == ("slow", 0)
    assert [probe.outcome for probe in result.probes if probe.revision.subject == "unlucky"] == ["bad"]


def test_a_commit_that_does_not_run_is_skipped(search):
    result = search("fine", "fine", "broken", "fine", "mended", "slow", "fine")
    assert (result.culprit.subject, result.exit_code) == ("slow", 0)
    assert ("skipped", "failed: it is broken") in [(probe.outcome, probe.evidence) for probe in result.probes]


def test_a_culprit_among_skipped_commits_is_not_pinned_on_the_next(search):
    result = search("fine", "broken", "slow", "mended", "fine")
    assert {revision.subject for revision in result.skipped_suspects} == {"broken", "slow"}
    assert (result.culprit.subject, result.confirmed, result.exit_code) == ("mended", True, 4)


def test_the_culprit_is_found_inside_a_merged_branch(search, project):
    main = project.commit("main", comment(file="model.py"))
    project.commit("slow", (MARKS, "", "# slow\n"), parent=project.base)
    branch = project.commit("branch", (MARKS, "", "# fine\n"))
    project.git("checkout", "--quiet", main)
    project.git("merge", "--quiet", "--no-edit", branch)
    assert search("fine").culprit.subject == "slow"


def test_a_branch_from_before_good_is_not_blamed_for_lacking_its_speed(search, project):
    branch = [project.commit("branch", comment(length, "model.py")) for length in range(1, 6)][-1]
    good = project.commit("fast", (MARKS, "", "# fast\n"), parent=project.base)
    project.git("merge", "--quiet", "--no-edit", branch)
    result = search("slow", "fine", good=good)
    assert (result.culprit.subject, result.exit_code) == ("slow", 0)


def test_rounding_is_not_followed_where_it_differs_from_run_to_run(search, project):
    good = project.commit("good", (MARKS, "", "# on a GPU\n"))
    assert search("fine", "fine", good=good, goal="numerics").culprit is None


def test_ends_that_are_alike_have_no_culprit(search):
    result = search("fine", "fine")
    assert (result.culprit, result.probes, result.exit_code) == (None, [], 4)
