"""The pages' plots, as inline SVG that page.css colours."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from flowtrain.compare.statistics import Interval

_WIDTH, _RIGHT = 900, 880
_MOST_DOTS, _MOST_NAMES = 120, 13


@dataclass(frozen=True)
class Series:
    name: str
    style: str  # "a", "b" or "neutral"
    points: Sequence[tuple[float, float]]
    joined: bool = True
    band: Sequence[tuple[float, float]] = ()  # low and high at each point; cut off at the plot's edge


@dataclass(frozen=True)
class Commit:
    name: str
    subject: str
    time: Interval | None  # None if it does not run
    style: str


@dataclass(frozen=True)
class _Axis:
    ticks: list[float]
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(1, max(0, share)) * (self.end - self.start), 1)


def _ticks(values: Iterable[float], least_step: float = 0) -> list[float]:
    """Round numbers that enclose the values."""
    values = list(values)
    low, high = min(values), max(values)
    rough = max((high - low or abs(high) or 1) / 6, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    first, last = math.floor(low / step), math.ceil(high / step)
    return [n * step for n in range(first, max(last, first + 1) + 1)]


def line_plot(series: Sequence[Series], x_name: str, y_name: str, margin: float = 0) -> str:
    """The y axis includes 0, and `margin` is shaded on both sides of it."""
    points = [point for one in series for point in one.points]
    x = _Axis(_ticks((point[0] for point in points), least_step=1), 60, _RIGHT)
    y = _Axis(_ticks([margin, -margin, *(point[1] for point in points)]), 250, 36)
    shapes = [_text(4, 16, y_name, "start"), _text((x.start + x.end) / 2, 292, x_name)]
    shapes += [_text(x(tick), 270, f"{tick:,.0f}") for tick in x.ticks]
    for tick in y.ticks:
        shapes += [_rule(x.start, y(tick), x.end, y(tick), tick), _text(52, y(tick) + 4, f"{tick:g}", "end")]
    shapes.append(_shade(x.start, y(margin), x.end, y(-margin)))
    key_end: float = _RIGHT
    for one in reversed(series):
        places = [(x(point[0]), y(point[1])) for point in one.points]
        marks = [f'<rect class="key" x="{key_end - 12}" y="6" width="12" height="12"/>']
        marks.append(_text(key_end - 18, 16, one.name, "end"))
        key_end -= 44 + 7 * len(one.name)
        if one.band:
            low, high = (
                [(p[0], y(ends[n])) for p, ends in zip(places, one.band, strict=True)] for n in (0, 1)
            )
            marks.append(f'<polygon class="band" points="{_points([*low, *reversed(high)])}"/>')
        if one.joined:
            marks.append(f'<polyline points="{_points(places)}"/>')
        if not one.band and (len(places) <= _MOST_DOTS or not one.joined):
            marks += [f'<circle cx="{cx}" cy="{cy}" r="3"/>' for cx, cy in places]
        shapes.append(f'<g class="{one.style}">{"".join(marks)}</g>')
    return _svg(shapes, 300, f"{y_name} by {x_name}")


def interval_plot(rows: Sequence[tuple[str, Interval]], x_name: str) -> str:
    x = _Axis(_ticks([0, *(end for _, one in rows for end in (one.low, one.high))]), 130, _RIGHT)
    bottom = 26 * len(rows) + 8
    shapes = [_text((x.start + x.end) / 2, bottom + 40, x_name)]
    for tick in x.ticks:
        shapes += [_rule(x(tick), 0, x(tick), bottom, tick), _text(x(tick), bottom + 18, f"{tick:g}")]
    for row, (name, one) in enumerate(rows):
        height = 26 * row + 17
        shapes += [
            _text(x.start - 12, height + 4, name, "end"),
            f'<g class="{"b" if one.low > 0 else "a" if one.high < 0 else "neutral"}">',
            f'<polyline points="{_points([(x(one.low), height), (x(one.high), height)])}"/>',
            f'<circle cx="{x(one.mean)}" cy="{height}" r="4.5"/></g>',
        ]
    return _svg(shapes, bottom + 48, x_name)


def commit_plot(commits: Sequence[Commit], y_name: str) -> str:
    """The y axis does not start at 0, since a few percent must show."""
    times = [one.time for one in commits if one.time]
    middles = [one.mean for one in times]
    ends = [
        min(max(end, 0.9 * min(middles)), 1.1 * max(middles)) for one in times for end in (one.low, one.high)
    ]
    x = _Axis([-0.5, len(commits) - 0.5], 60, _RIGHT)
    y = _Axis(_ticks([*ends, 0.98 * min(middles), 1.02 * max(middles)]), 250, 36)
    shapes = [_text(4, 16, y_name, "start")]
    for tick in y.ticks:
        shapes += [_rule(x.start, y(tick), x.end, y(tick), tick), _text(52, y(tick) + 4, f"{tick:g}", "end")]
    line = [(x(place), y(one.time.mean)) for place, one in enumerate(commits) if one.time]
    shapes.append(f'<g class="faint"><polyline points="{_points(line)}"/></g>')
    for place, one in enumerate(commits):
        if place % math.ceil(len(commits) / _MOST_NAMES) == 0:
            shapes.append(_text(x(place), 270, one.name))
        if one.time:
            whisker = [(x(place), y(end)) for end in (one.time.low, one.time.high)]
            shapes += [
                f'<g class="{one.style}"><title>{escape(f"{one.name} {one.subject}")}</title>',
                f'<polyline points="{_points(whisker)}"/>',
                f'<circle cx="{x(place)}" cy="{y(one.time.mean)}" r="4.5"/></g>',
            ]
    return _svg(shapes, 280, f"{y_name} by commit")


def _svg(shapes: list[str], height: int, label: str) -> str:
    attributes = f'viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(label)}"'
    return f"<svg {attributes}>{''.join(shapes)}</svg>"


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def _rule(x1: float, y1: float, x2: float, y2: float, tick: float) -> str:
    return f'<line class="{"grid" if tick else "zero"}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def _shade(left: float, top: float, right: float, bottom: float) -> str:
    return f'<rect class="margin" x="{left}" y="{top}" width="{right - left}" height="{bottom - top:.1f}"/>'


def _points(places: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x},{y}" for x, y in places)
