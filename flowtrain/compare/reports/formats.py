"""Write a document for the terminal, for a pull request, or as one page that needs no other file."""

import re
import shutil
import textwrap
from collections.abc import Sequence
from html import escape
from pathlib import Path

from flowtrain.columns import align
from flowtrain.compare.reports.document import (
    Block,
    Code,
    Command,
    Document,
    Figure,
    Heading,
    Paragraph,
    Part,
    Table,
)

# Control characters could drive a terminal, and those that set the text's direction could reorder it.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def is_our_markdown(content: bytes) -> bool:
    return (
        re.match(rb"## flowtrain (time|compare|bisect|history)(: two recorded runs)?\n\n", content)
        is not None
    )


def is_our_html(content: bytes) -> bool:
    return f'content="{_POLICY}">\n<title>flowtrain '.encode() in content[:1000]


def _plain(part: Part) -> str:
    text = part.text if isinstance(part, Code) else part
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def as_text(document: Document) -> str:
    width = min(120, max(60, shutil.get_terminal_size((120, 24)).columns))
    lines: list[str] = []
    previous: Block | None = None
    for block in document.blocks:
        if isinstance(block, Figure):
            continue
        if previous and not isinstance(previous, Heading) and not (_is_prose(previous) and _is_prose(block)):
            lines.append("")
        if isinstance(block, Heading):
            lines += [_plain(block.text), "-" * len(block.text)]
        elif isinstance(block, Paragraph):
            text = f"{block.lead} {''.join(map(_plain, block.parts))}".strip()
            lines += textwrap.wrap(
                text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
        elif isinstance(block, Table):
            rows = [[_plain(cell) for cell in row] for row in (block.header, *block.rows) if any(row)]
            lines += align(rows, block.alignment)
        else:
            lines.append(f"  {_plain(block.text)}")
        previous = block
    return "\n".join(lines)


def _is_prose(block: Block) -> bool:
    return isinstance(block, Paragraph)


def as_markdown(document: Document) -> str:
    blocks = [f"## {_markdown(document.title)}"]
    for block in document.blocks:
        if isinstance(block, Heading):
            blocks.append(f"### {_markdown(block.text)}")
        elif isinstance(block, Paragraph):
            lead = f"**{_markdown(block.lead)}** " if block.lead else ""
            blocks.append(lead + "".join(map(_markdown, block.parts)))
        elif isinstance(block, Table):
            rule = ["---:" if side == ">" else "---" for side in block.alignment]
            header, *rows = ([_markdown_cell(cell) for cell in row] for row in (block.header, *block.rows))
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
        elif isinstance(block, Command):
            fence = _fence(block.text, 3)
            blocks.append(f"{fence}sh\n{_plain(block.text)}\n{fence}")
    return "\n\n".join(blocks) + "\n"


def _markdown(part: Part) -> str:
    text = _plain(part)
    if not isinstance(part, Code):
        return re.sub(r"([\\`*_\[\]<>&~$])", r"\\\1", text)
    # Only a code span also stops mentions, references and bare links.
    fence, space = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{space}{text}{space}{fence}" if text.strip() else ""


def _markdown_cell(cell: Part) -> str:
    return re.sub("^  ", "&emsp;", _markdown(cell)).replace("|", "\\|")


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def as_html(document: Document) -> str:
    title, style = _html(document.title), Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{title}</h1>\n"
        + "\n".join(map(_html_block, document.blocks))
        + "\n</body>\n</html>\n"
    )


def _html_block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"<h2>{_html(block.text)}</h2>"
    if isinstance(block, Paragraph):
        lead = f"<strong>{_html(block.lead)}</strong> " if block.lead else ""
        return f'<p class="{block.tone or "plain"}">{lead}{"".join(map(_html, block.parts))}</p>'
    if isinstance(block, Table):
        rows = [_html_row("th", block.header, block.alignment)] if any(block.header) else []
        rows += [_html_row("td", row, block.alignment) for row in block.rows]
        return '<div class="wide"><table>\n' + "\n".join(rows) + "\n</table></div>"
    if isinstance(block, Command):
        return f"<pre>{_html(block.text)}</pre>"
    return f"<figure>{block.svg}<figcaption>{_html(block.caption)}</figcaption></figure>"


def _html_row(tag: str, cells: Sequence[Part], alignment: str) -> str:
    kinds = ("number" if side == ">" else "text" for side in alignment)
    marked = (f'<{tag} class="{kind}">{_html(cell)}</{tag}>' for cell, kind in zip(cells, kinds, strict=True))
    return f"<tr>{''.join(marked)}</tr>"


def _html(part: Part) -> str:
    text = escape(_plain(part))
    return f"<code>{text}</code>" if isinstance(part, Code) else text
