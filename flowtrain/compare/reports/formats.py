"""Turn a report's page into text for the terminal, or Markdown for a pull request.

A page's body is well-formed XML, made of <h2>, <p>, <table>, <pre> and <figure>. Only HTML shows figures.
Words that are not ours, such as a path or a commit's subject, stand in <code>.
"""

import re
import shutil
import textwrap
from xml.etree.ElementTree import Element, fromstring

from flowtrain.columns import align


def as_text(page: str) -> str:
    width = min(120, max(60, shutil.get_terminal_size((120, 24)).columns))
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    lines: list[str] = []
    previous = "h2"
    for block in _blocks(page)[1:]:
        if previous != "h2" and not previous == block.tag == "p":
            lines.append("")
        text, previous = _plain(block).strip(), block.tag
        if block.tag == "h2":
            lines += [text, "-" * len(text)]
        elif block.tag == "p":
            lines += wrapper.wrap(text)
        elif block.tag == "table":
            rows = [[_plain(cell).replace("\N{EM SPACE}", "  ") for cell in row] for row in block]
            lines += align([row for row in rows if any(row)], _alignment(block))
        else:
            lines.append(f"  {text}")
    return "\n".join(lines)


def as_markdown(page: str) -> str:
    parts = []
    for block in _blocks(page):
        if block.tag == "table":
            header, *rows = ([_markdown(cell).replace("|", "\\|") for cell in row] for row in block)
            rule = ["---:" if side == ">" else "---" for side in _alignment(block)]
            table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
            parts.append(table.replace("| \N{EM SPACE}", "| &emsp;"))
        elif block.tag == "pre":
            fence = _fence(_plain(block), 3)
            parts.append(f"{fence}sh\n{_plain(block)}\n{fence}")
        else:
            parts.append({"h1": "## ", "h2": "### ", "p": ""}[block.tag] + _markdown(block).strip())
    return "\n\n".join(parts) + "\n"


def is_our_markdown(content: bytes) -> bool:
    return bool(re.match(rb"## flowtrain (time|compare|bisect|history)(: two recorded runs)?\n\n", content))


def _blocks(page: str) -> list[Element]:
    """The title comes first. A template's line breaks become spaces, as they do in a browser."""
    body = page[page.index("<body>") : page.index("</html>")]
    return [block for block in fromstring(re.sub(r" *\n[ \n]*", " ", body)) if block.tag != "figure"]


def _alignment(table: Element) -> str:
    return "".join(">" if cell.get("class") == "number" else "<" for cell in table[0])


def _plain(element: Element) -> str:
    return "".join(element.itertext())


def _markdown(element: Element) -> str:
    text = element.text or ""
    if element.tag == "code":  # only a code span also stops mentions, references and bare links
        fence, space = _fence(text, 1), " " if "`" in text else ""
        return f"{fence}{space}{text}{space}{fence}" if text.strip() else ""
    text = _escaped(text) + "".join(_markdown(child) + _escaped(child.tail or "") for child in element)
    return f"**{text}**" if element.tag == "strong" else text


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&~$])", r"\\\1", text)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
