from html.parser import HTMLParser
from xml.etree import ElementTree

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from flowtrain.compare.differences import differences
from flowtrain.compare.reports.document import Code, Document, Table, note
from flowtrain.compare.reports.formats import as_html, as_markdown, as_text
from flowtrain.compare.reports.plots import Series, interval_plot, line_plot
from flowtrain.compare.reports.tables import package_blocks
from flowtrain.compare.statistics import Interval

MARKUP = st.text("`|\\*_<>[]()!&;#@:/~$\"' aé", min_size=1).map(str.strip).filter(bool)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.code = [], []
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        if self.tags[-1:] == ["code"] and len(self.code) < self.tags.count("code"):
            self.code.append(data)


def document(words):
    return Document("title", [note("In ", Code(words), "."), Table(["a", "b"], [[Code(words), "x"]], "<>")])


@given(MARKUP)
@example("<script>alert(1)</script> | [a](http://b) ![c](d) @e #1 ``` \\|")
def test_a_commit_message_stays_text(words):
    render = MarkdownIt().enable(["table", "strikethrough"]).render
    for write in (as_html, lambda one: render(as_markdown(one))):
        page = Page(write(document(words)))
        assert page.tags == Page(write(document("plain"))).tags
        assert page.code == [words, words]


def test_packages_of_one_side_do_not_bury_the_changed_versions():
    a = {"torch": "2.13", "numpy": "2"} | {f"tool{number}": "1" for number in range(40)}
    blocks = package_blocks(differences(a, {"torch": "2.14", "numpy": "2", "triton": "3"}))
    text = " ".join(as_text(Document("title", list(blocks))).split())
    assert "torch 2.13 2.14 Only A has tool0, " in text
    assert text.endswith("tool5 and 34 more. Only B has triton.")


def test_control_characters_reach_no_format():
    for write in (as_text, as_markdown, as_html):
        written = write(document("a\x1b[2J\r\n\u202eb"))
        assert written.count(r"a\x1b[2J\r\n\u202eb") == 2
        assert "\x1b" not in written


@given(st.lists(st.floats(-1e9, 1e9, width=32), min_size=1, max_size=5))
def test_every_point_lies_inside_its_plot(values):
    line = line_plot([Series("<A>", "a", list(enumerate(values)))], "x", "y")
    intervals = interval_plot([("<row>", Interval(value, value, value)) for value in values], "x")
    for svg in map(ElementTree.fromstring, (line, intervals)):
        width, height = map(float, svg.get("viewBox").split()[2:])
        dots = list(svg.iter("circle"))
        assert len(dots) == len(values)
        assert all(0 < float(dot.get("cx")) < width and 0 < float(dot.get("cy")) < height for dot in dots)
