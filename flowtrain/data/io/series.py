"""Which frames follow each other, by their names alone. `predict` and `data=folder` both ask here.

Names that differ only in their numbers share a template. One of those numbers counts time, and the others,
such as a camera's or a scene's, tell its series apart. Within a series, an unusually long step is a gap.
"""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from flowtrain.data.io.folders import natural_order
from flowtrain.errors import FlowtrainError, require

Number = int | Decimal
_Parsed = tuple[tuple[str, ...], list[str]]
_GAP = Decimal("1.5")  # times the usual step, which leaves room for a timestamp's jitter
_DIGITS = r"(?:(?<![^_ ])-)?\d+"  # a dash after other text only separates
_WHOLE, _DECIMAL = re.compile(f"({_DIGITS})"), re.compile(rf"({_DIGITS}(?:\.\d+)?)")
_YEAR, _PARTS = r"(?:19|20)\d\d", r"(?:[._,-](\d{3,9}))?"  # of a second
# Dates and times, the fullest first, each with how to read its digits.
_CLOCKS = {
    re.compile(rf"(?<!\d)({pattern}){parts}(?!\d)"): layout
    for pattern, parts, layout in (
        (rf"{_YEAR}\D?\d\d\D?\d\d\D{{0,4}}\d\d\D?\d\d\D?\d\d", _PARTS, "%Y%m%d%H%M%S"),
        (rf"{_YEAR}\d{{8}}|{_YEAR}\D?\d\d\D?\d\d\D\d\d[-:h]\d\d", "()", "%Y%m%d%H%M"),
        (rf"{_YEAR}[-_.]\d\d[-_.]\d\d", "()", "%Y%m%d"),
        (r"\d\d[-:.h]\d\d[-:.m]\d\d", _PARTS, "%H%M%S"),
        (r"\d\dm\d\d", _PARTS, "%M%S"),
    )
}
# What stands before a number, if that says what it counts.
_NAMES_A_CAMERA = re.compile(r"(?<![a-z])(cam(era)?|view|c|ch(annel)?|z)[-_ .]?$")
_NAMES_A_CLIP = re.compile(r"(?<![a-z])(seq(uence)?|scene|clip|take|shot|vid(eo)?|run|ep(isode)?)[-_ .]?$")
_NAMES_TIME = re.compile(r"(?<![a-z])(frame|frm|fr|f|t|time|step)[-_ .]?$")
_NAMES_A_PICTURE = re.compile(r"(?<![a-z])(image|img|im)[-_ .]?$")


class AmbiguousNamesError(FlowtrainError):
    pass


@dataclass(frozen=True)
class FrameChoice:
    """What the user has said of the frames' names."""

    pattern: str | None = None  # * is any text, and # the number that counts time
    max_step: float | None = None  # of that number, within a pair; None: by the usual step
    prefix: str = ""  # of these two keys, for messages

    def __post_init__(self) -> None:
        pattern, step = self.pattern or "", self.max_step
        is_plain = pattern.count("#") <= 1 and "/" not in pattern
        require(is_plain, f"{self.prefix}frames", "a file's name, with at most one #", pattern)
        require(step is None or step > 0, f"{self.prefix}max_step", "above 0", step)

    def match(self, stem: str) -> re.Match[str] | None:
        text = re.sub(r"\.[a-zA-Z]{3,4}$|\.\*$", "", self.pattern or "*")  # the ending plays no part
        parts = {"*": ".*", "#": r"(?<!\d)(\d+(?:\.\d+)??)(?!\d)"}
        return re.fullmatch("".join(parts.get(one, re.escape(one)) for one in text), stem, re.I | re.S)

    def chosen(self, folder: Path, stems: Collection[str]) -> list[str]:
        if not (found := list(filter(self.match, stems)) if self.pattern else list(stems)):
            raise FlowtrainError(
                f"{folder}: {self.prefix}frames={self.pattern} fits no name, such as {min(stems)}"
            )
        return found

    def example(self, template: Sequence[str], time: int | None = None) -> str:
        marks = ["#" if place == time else "*" for place in range(len(template) - 1)]
        text = "".join(text + mark for text, mark in zip(template, [*marks, ""], strict=True))
        return f"{self.prefix}frames='{text}'"

    def describe_gaps(self, gaps: Sequence[tuple[str, str]]) -> str:
        which = "the gap" if len(gaps) == 1 else f"{len(gaps)} gaps, such as that"
        first, second = gaps[0]
        return f"no pair crosses {which} from {first} to {second}; {self.prefix}max_step=N would allow it"


class Series(NamedTuple):
    template: tuple[str, ...]  # the text round the numbers
    names: list[str]  # in order
    times: list[Number]
    usual_step: Number
    longest_step: Number | float

    def is_gap_after(self, place: int) -> bool:
        return not 0 < self.times[place + 1] - self.times[place] <= self.longest_step

    def gaps(self) -> list[tuple[str, str]]:
        return [pair for place, pair in enumerate(itertools.pairwise(self.names)) if self.is_gap_after(place)]

    def pairs(self) -> list[tuple[str, str]]:
        return [pair for run in self.runs() for pair in itertools.pairwise(run)]

    def runs(self) -> list[list[str]]:
        starts = [0, *(place + 1 for place in range(len(self.names) - 1) if self.is_gap_after(place))]
        return [self.names[start:stop] for start, stop in itertools.pairwise([*starts, len(self.names)])]


def without_results(frames: Collection[str], flows: Collection[str]) -> list[str]:
    """Less what `predict` writes beside frames: flow as X_flow.png, and X_colour, the picture of X's flow."""
    # Numbered names that end so, with no frame X, are more likely a colour camera's.
    pictured = {*frames, *(stem for stem in flows if not _WHOLE.search(stem))}
    results = {f"{stem}_colour" for stem in pictured}
    return [stem for stem in frames if not stem.endswith("_flow") and stem not in results]


def find_series(
    folder: Path, stems: Collection[str], choice: FrameChoice, with_flow: Collection[str] = ()
) -> list[Series]:
    """`with_flow` are the stems that a flow file is named after, each of which should have a next frame."""
    if "#" in (choice.pattern or ""):
        found = [(stem, match) for stem in stems if (match := choice.match(stem))]
        rows = {stem: (Decimal(m[1]), stem[: m.start(1)], stem[m.end(1) :]) for stem, m in found}
        return _split((), {stem: (row[0], row[1:]) for stem, row in rows.items()}, choice)
    groups = defaultdict(list)
    for stem in sorted(stems, key=natural_order):
        groups[_parse(stem, _DECIMAL)[0]].append(stem)
    if len(groups) == len(stems) > 1 and not any(map(_WHOLE.search, with_flow)):
        return _of_unlike_names(sorted(stems, key=natural_order), choice)
    wanted = [names for names in groups.values() if not with_flow or any(name in with_flow for name in names)]
    return [one for names in wanted for one in _of_one_template(folder, names, choice, with_flow)]


def _of_unlike_names(names: list[str], choice: FrameChoice) -> list[Series]:
    """Such as 0001_ab3f and 0002_9c1d, or before and later. But left_0 and right_0 are of one moment."""
    numbers = [_parse(name, _WHOLE)[1] for name in names]
    if all(name[0].isdecimal() for name in names) or (len({*map(tuple, numbers)}) == 1 and numbers[0]):
        return _split((), {name: (int(own[0]), ()) for name, own in zip(names, numbers, strict=True)}, choice)
    return [Series((), names, list(range(len(names))), 1, 1)]


def _parse(stem: str, number: re.Pattern[str]) -> _Parsed:
    """The template and the numbers. A date or a time of day counts as one number."""
    text = stem.casefold()
    for clock, layout in _CLOCKS.items():
        if found := clock.search(text):
            with suppress(ValueError):
                moment = datetime.strptime(re.sub(r"\D", "", found[1]), layout)
                nanoseconds = f"{(moment - datetime.min).total_seconds():.0f}{found[2] or '':0<9}"
                text = text[: found.start()] + nanoseconds + text[found.end() :]
                break
    parts = number.split(text)
    return tuple(parts[::2]), parts[1::2]


def _of_one_template(
    folder: Path, names: list[str], choice: FrameChoice, with_flow: Collection[str]
) -> list[Series]:
    """In 1.25 the dot may be a decimal point or not. The reading that gives more pairs is the right one."""

    def read(number: re.Pattern[str]) -> list[Series]:
        groups: defaultdict[tuple[str, ...], dict[str, _Parsed]] = defaultdict(dict)
        for name in names:
            parsed = _parse(name, number)
            groups[parsed[0]][name] = parsed
        return [one for group in groups.values() for one in _by_time(folder, group, choice, with_flow)]

    fractions = [digits for name in names for digits in re.findall(r"(?<=\d\.)\d+", name)]
    decimal: list[Series] = []
    with suppress(AmbiguousNamesError):
        decimal = read(_DECIMAL) if fractions else []
    try:
        whole = read(_WHOLE)
    except AmbiguousNamesError:
        if _count(decimal) < len(names) - 1:  # decimals settle it only if they leave no gap
            raise
        return decimal
    # For a tie: beside 1.9, nobody writes a decimal as 1.10.
    looks_whole = not fractions or any(len(digits) > 1 and digits[-1] == "0" for digits in fractions)
    return max([whole, decimal] if looks_whole else [decimal, whole], key=_count)


def _by_time(
    folder: Path,
    parsed: dict[str, _Parsed],
    choice: FrameChoice,
    with_flow: Collection[str],
) -> list[Series]:
    names, template = list(parsed), next(iter(parsed.values()))[0]
    digits = list(zip(*(numbers for _, numbers in parsed.values()), strict=True))
    columns = [[Decimal(one) if "." in one else int(one) for one in column] for column in digits]
    varying = [place for place, column in enumerate(columns) if len(set(column)) > 1]
    free = [place for place in varying if len(columns) == 1 or not _NAMES_A_CAMERA.search(template[place])]
    if len(varying) > 1:  # alone, the number in video_0001 counts frames and not videos
        free = [place for place in free if not _NAMES_A_CLIP.search(template[place])]
    # A number that never repeats, such as a timestamp beside a counter, tells no series apart.
    lone = [place for place in free if len(set(columns[place])) == len(names)]
    options = {}
    for time in lone or free:
        others = [columns[place] for place in varying if place != time and place not in lone]
        rows = {name: (columns[time][n], tuple(one[n] for one in others)) for n, name in enumerate(names)}
        # If the rest may be mere remarks, such as a speed, frames that share one need not be neighbours.
        is_one_count = time in lone and free == varying
        if _count(series := _split(template, rows, choice, is_one_count)):
            options[time] = series
    if not options:
        return [
            Series(template, [name], [columns[-1][n] if columns else 0], 1, 1) for n, name in enumerate(names)
        ]
    if lone:
        return max(options.values(), key=_even_steps)

    def merit(time: int) -> tuple[bool, int, bool]:
        followed = sum(first in with_flow for one in options[time] for first, _ in one.pairs())
        is_last_picture = time == len(columns) - 1 and bool(_NAMES_A_PICTURE.search(template[time]))
        return bool(_NAMES_TIME.search(template[time])), followed, is_last_picture

    best, *rest = sorted(options, key=merit, reverse=True)
    if rest and merit(rest[0]) == merit(best):
        first, second = (options[time] for time in (best, rest[0]))
        ways = [next(pair for one in series for pair in one.pairs()) for series in (first, second)]
        raise AmbiguousNamesError(
            f"{folder}: the names do not say which number counts time. To pair {' with '.join(ways[0])}, set "
            f"{choice.example(template, best)}; to pair {' with '.join(ways[1])}, set "
            f"{choice.example(template, rest[0])}"
        )
    return options[best]


def _split(
    template: tuple[str, ...],
    rows: Mapping[str, tuple[Number, tuple[object, ...]]],
    choice: FrameChoice,
    is_one_count: bool = False,
) -> list[Series]:
    """`rows` holds each name's time, and what tells its series from the others."""
    members = defaultdict(list)
    for name in sorted(rows, key=natural_order):
        members[rows[name][1]].append((rows[name][0], name))
    ordered = [sorted(one) for one in members.values()]
    pooled = _steps([sorted(itertools.chain(*ordered))] if is_one_count else ordered)
    found = []
    for one in ordered:
        own = [] if is_one_count else _steps([one])
        usual = statistics.median_low(own if len(own) > 1 else pooled or [1])  # one step shows no habit
        longest = Decimal(str(choice.max_step)) if choice.max_step else usual * _GAP
        found.append(Series(template, [name for _, name in one], [time for time, _ in one], usual, longest))
    return found


def _steps(series: list[list[tuple[Number, str]]]) -> list[Number]:
    return [b - a for one in series for (a, _), (b, _) in itertools.pairwise(one) if b != a]


def _count(series: Iterable[Series]) -> int:
    return sum(len(one.pairs()) for one in series)


def _even_steps(series: Iterable[Series]) -> int:
    return sum(b - a == one.usual_step for one in series for a, b in itertools.pairwise(one.times))
