"""Tables in a terminal."""

from collections.abc import Sequence


def align(rows: Sequence[Sequence[str]], alignment: str) -> list[str]:
    """`alignment` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layouts = [f"{side}{width}" for side, width in zip(alignment, widths, strict=True)]
    return ["  ".join(map(format, row, layouts)).rstrip() for row in rows]
