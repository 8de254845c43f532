"""A report, before it has a format. All its strings are plain text, which each format escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["good", "bad", "unsure"]


@dataclass(frozen=True)
class Code:
    """Words that are not ours, such as a path or a commit's subject. No format links or styles them."""

    text: str


Part = str | Code


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    parts: Sequence[Part]
    lead: str = ""  # the first words, in bold
    tone: Tone | None = None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Part]]
    alignment: str  # "<" or ">" for each column


@dataclass(frozen=True)
class Command:
    text: str


@dataclass(frozen=True)
class Figure:
    """In HTML only."""

    svg: str
    caption: str


Block = Heading | Paragraph | Table | Command | Figure


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]


def note(*parts: Part) -> Paragraph:
    return Paragraph(parts)


def warning(*parts: Part) -> Paragraph:
    return Paragraph(parts, "Warning:", "unsure")


def listing(names: Sequence[str], most: int = 6) -> list[Part]:
    parts: list[Part] = [part for name in names[:most] for part in (", ", Code(name))]
    return [*parts[1:], f" and {len(names) - most} more" if len(names) > most else ""]
