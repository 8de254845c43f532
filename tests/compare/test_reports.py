"""Nothing checks a template's names until it is filled, so each of its branches is filled here."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from flowtrain.compare.analysis.attribution import OperatorChange, PhaseChange
from flowtrain.compare.analysis.differences import Difference, differences
from flowtrain.compare.analysis.numerics import Numerics
from flowtrain.compare.analysis.projection import Projection
from flowtrain.compare.analysis.samples import samples_of
from flowtrain.compare.analysis.statistics import Interval
from flowtrain.compare.analysis.tensors import TensorDifference
from flowtrain.compare.bisection import Bisection, Probe
from flowtrain.compare.comparison import Comparison, SideSummary, Untimed
from flowtrain.compare.project.repository import Revision
from flowtrain.compare.project.sides import Settings
from flowtrain.compare.reports.formats import as_markdown, as_text, is_our_markdown
from flowtrain.compare.reports.page import is_our_html, render
from flowtrain.compare.timing import Stall, Timing
from tests.compare.made_up import a_round

REVISION = Revision("HEAD", "a" * 40, "plain")
FACTS = {
    "backend": "cpu",
    "kernel_hash": "1234",
    "steps_per_epoch": 2500,
    "config": {"model": {"name": "net"}, "data": {"name": "chairs"}},
    "versions": {"torch": "2"},
    "hardware": {"cpu": "EPYC", "threads": 2, "gpu": None},
}
SIDE = SideSummary(REVISION, FACTS, 1.0, 2.0, 2**30, None)
ON_A_GPU = replace(
    SIDE,
    facts=FACTS | {"steps_per_epoch": None, "hardware": {"gpu": {"name": "H200"}, "ranks": 2}},
    peak_device_memory_bytes=2**20,
)
CHANGE = Interval(0.03, 0.01, 0.05)
LEVEL = OperatorChange("forward", "", 2, (1, 2), (64, 32), ({}, {"4x8": 1}), (0.01, 0.04), True)
OPERATOR = replace(LEVEL, operator="correlation forward", level=None, levels=[LEVEL])
WRONG = Numerics("different", False, False, 9, "the loss", None, [TensorDifference("the loss", 0.5, 1e-5)])
SLOWER = Comparison(
    verdict="slower",
    change=CHANGE,
    rounds_needed=None,
    epoch=Projection(None, 100, Interval(103, 101, 105)),
    cpu_change=CHANGE,
    phase="forward",
    stalled_steps=[],
    numerics=Numerics("bit-identical", False, False, 9),
    a=SIDE,
    b=replace(SIDE, seconds=1.03),
    phases=[PhaseChange("forward", 0.5, 0.53, CHANGE)],
    operators=[OPERATOR],
    differences=[],
    changed_files=[],
    files_not_run=[],
    has_workers=False,
    run_differences=[],
    settings=Settings(),
    elapsed_seconds=60,
    rounds=[a_round([1.0], [time]) for time in (1.0, 1.06, 1.03, 1.03, 1.03, 1.03)],
    disturbed_rounds=[],
    functions=[],
    modules=[],
    packages=[],
    ignores_arguments=False,
    protected_files=[],
    new_files=[],
)


def words(kind, result):
    return " ".join(as_text(render(kind, result)).split())


def body(page):
    return ElementTree.fromstring(re.search(r"(?s)<body>.*</body>", page)[0])


@pytest.mark.parametrize(
    ("fields", "sentences"),
    [
        (
            {
                "stalled_steps": [10, 20],
                "disturbed_rounds": [2],
                "modules": [replace(LEVEL, operator="head")],
            },
            [
                "Time: slower. B's steps take +3.0% (between +1.0% and +5.0%), mostly in forward: "
                "module head; operator correlation forward. It is a stall, in steps 10, 20.",
                "100.0 s becomes 103.0 s, between 101.0 and 105.0, for this recipe's 2,500 steps",
                "level 2 1 -> 2 64 B - 32 B 10.00 40.00 *",
                "correlation forward forward +1 4x8",
                "Left out as disturbed: round 2 (+6%). EPYC, 2 threads; correlation backend cpu",
            ],
        ),
        (
            {"verdict": "inconclusive", "rounds_needed": 24, "a": ON_A_GPU, "b": ON_A_GPU},
            [
                "after 6 rounds. About 24 rounds would settle it: try --budget 6m",
                "On its own, the time of correlation forward (10.0 to 40.0 ms) clearly changed.",
                "An hour of training: not known yet.",
                "H200, rank 0 of 2",
            ],
        ),
        (
            {"verdict": "inconclusive", "files_not_run": ["a.cu"], "changed_files": ["a.cu", "setup.py"]},
            [
                "but the changed code did not run.",
                "a.cu changed but did not run with model=net data=chairs backend=cpu, so",
                "setup.py changed, but both sides ran on the packages installed here.",
            ],
        ),
        (
            {
                "verdict": "same",
                "settings": Settings(["seed=1"], whole_epochs=True),
                "epoch": replace(SLOWER.epoch, run="runs/long"),
                "run_differences": [Difference("model.name", "a", "b")],
                "differences": [Difference("train.crop", [1, 2], None)],
            },
            ["within the margin of 2%", "for the run runs/long.", "another model.name", "[1, 2] null"],
        ),
        (
            {"numerics": replace(WRONG, module="head", module_pass="backward"), "protected_files": ["/a.pt"]},
            [
                "differs is the loss (relative error: 5.0e-01). The difference begins in the backward pass",
                "the loss 5.0e-01 1e-05",
                "writes to /a.pt were diverted",
            ],
        ),
        (
            {"numerics": replace(WRONG, verdict="within rounding", batches_changed=True)},
            ["The largest relative error is 5.0e-01, in the loss. B's own batches changed"],
        ),
        (
            {"numerics": Numerics("not comparable", False, False, reason="why"), "ignores_arguments": True},
            ["could not be checked: why.", "A wrapper must pass on those of --a and --b."],
        ),
    ],
)
def test_a_comparison_in_words(fields, sentences):
    text = words("revisions", replace(SLOWER, **fields))
    assert [sentence for sentence in sentences if sentence not in text] == []


FOUND = Bisection(REVISION, REVISION, SLOWER, "slower", [Probe(REVISION, "skipped", "crashes")], REVISION)


@pytest.mark.parametrize(
    ("fields", "sentence"),
    [
        ({"culprit": None, "sought": None}, "Nothing to look for. Between GOOD and BAD, the time verdict is"),
        (
            {"merged_branch": ("b" * 40, "c" * 40)},
            f"It is a merge. To search its branch: flowtrain bisect {'b' * 12}",
        ),
        (
            {"confirmed": True, "confirmation": replace(SLOWER, change=Interval(0.006, 0.005, 0.007))},
            "slower, as a new comparison with its parent confirms. Warning: this is only a part",
        ),
        (
            {
                "sought": "different",
                "confirmed": True,
                "skipped_suspects": [REVISION],
                "confirmation": Untimed(WRONG, "B crashes"),
            },
            "before it (HEAD (aaaaaaaaa)) changed the numerics. Warning: BAD is also slower",
        ),
    ],
)
def test_a_bisection_in_words(fields, sentence):
    assert sentence in words("bisection", replace(FOUND, **fields))


def test_a_command_s_stalls_in_words():
    samples = samples_of(
        [{"seconds": time, "cpu_seconds": time, "phase_seconds": {"other": time}} for time in (1, 3, 1)],
        {"peak_memory_bytes": 2**30, "peak_device_memory_bytes": 2**20},
    )
    step = {"mean": 1.5, "p50": 1, "p90": 3, "max": 3}
    timing = Timing(step, {}, [Stall(5, 3, "other")], [], [], [], 4, samples, FACTS, [], [], Settings())
    text = words("timing", timing)
    assert "Stalls: 1 of 3 steps, costing 40.0% of the time. It is step 5, 3,000 ms, in other." in text
    assert text.endswith("Peak memory: 1.00 GiB, and 1.0 MiB on the GPU.")


def with_users_text(text):
    """It stands in a table as a commit's subject, and in a sentence as a file's name."""
    side = replace(SIDE, revision=replace(REVISION, subject=text))
    return render("revisions", replace(SLOWER, a=side, changed_files=[text]))


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> | [a](http://b) ![c](d) @e #1 ``` \\|",
        "</code></body></html> &amp; {{ 1 + 1 }} **a** _b_ ~~c~~ $d$",
        "`a`  \"b\" 'é' \\",
    ],
)
def test_a_user_s_text_stays_text(text):
    def from_markdown(page):
        html = MarkdownIt().enable(["table", "strikethrough"]).render(as_markdown(page))
        return body(f"<body>{html}</body>")

    page, plain = with_users_text(text), with_users_text("plain")
    for parse in (body, from_markdown):
        assert [one.tag for one in parse(page).iter()] == [one.tag for one in parse(plain).iter()]
        assert [one.text for one in parse(page).iter("code")].count(text) == 2
    assert as_text(page).count(text) == 2


def test_control_characters_reach_no_format():
    page = with_users_text("a\x1b[2J\r\n\u202e\udce9b")
    for written in (page, as_text(page), as_markdown(page)):
        assert written.count(r"a\x1b[2J\r\n\u202e\udce9b") == 2
        assert "\x1b" not in written


def test_a_report_is_recognised_so_that_the_next_may_replace_it():
    page = render("revisions", SLOWER)
    assert is_our_html(page.encode()) and is_our_markdown(as_markdown(page).encode())
    assert not is_our_html(b"<title>flowtrain notes</title>")
    assert not is_our_markdown(b"## flowtrain notes\n\n")


def test_packages_of_one_side_do_not_bury_the_changed_versions():
    a = {"torch": "2.13", "numpy": "2"} | {f"tool{number}": "1" for number in range(40)}
    packages = differences(a, {"torch": "2.14", "numpy": "2", "triton": "3"})
    text = words("revisions", replace(SLOWER, packages=packages))
    assert "torch 2.13 2.14 Only A has tool0, " in text
    assert "tool5 and 34 more. Only B has triton." in text


@pytest.mark.parametrize("seconds", [1e-9, 1.0, 1e9])
def test_every_point_lies_inside_its_chart(seconds):
    phases = [PhaseChange("forward", 1, 1, Interval(-seconds, -seconds, -seconds))]
    page = render("revisions", replace(SLOWER, rounds=[a_round([1.0], [seconds])] * 3, phases=phases))
    charts = list(body(page).iter("svg"))
    assert [len(list(svg.iter("circle"))) for svg in charts] == [3, 1, 2]
    for svg in charts:
        width, height = map(float, svg.get("viewBox").split()[2:])
        for dot in svg.iter("circle"):
            assert 0 < float(dot.get("cx")) < width and 0 < float(dot.get("cy")) < height


def test_an_interval_that_goes_beyond_the_axis_is_marked_with_its_end():
    """After three rounds of 0%, 6% and 3%, the interval is from -13% to +22%."""
    rounds_chart = next(body(render("revisions", SLOWER)).iter("svg"))
    labels = [one.text for one in rounds_chart.iter("text") if one.text.startswith("to ")]
    assert labels == ["to 21.7", "to -12.9"]
