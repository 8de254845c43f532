"""Tell from their names alone which frames follow each other. `predict` and `data=folder` both use this.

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

RESULT_ENDINGS = (
    "_occlusion",
    "_backward",
    *(f"{flow}_{style}" for flow in ("", "_flow", "_backward") for style in ("colour", "arrows")),
)
Number = int | Decimal
_Parsed = tuple[tuple[str, ...], list[str]]
_GAP = Decimal("1.5")  # times the usual step, which leaves room for a timestamp's jitter
_DIGITS = r"(?:(?<![^_ ])-)?\d+"  # A dash after other text is a separator, not a minus sign.
_WHOLE, _DECIMAL = re.compile(f"({_DIGITS})"), re.compile(rf"({_DIGITS}(?:\.\d+)?)")
_YEAR, _SUBSECOND = r"(?:19|20)\d\d", r"(?:[._,-](\d{3,9}))?"
# Patterns of dates and times, the longest first, each with the strptime format of its digits.
_CLOCKS = {
    re.compile(rf"(?<!\d)({pattern}){subsecond}(?!\d)"): layout
    for pattern, subsecond, layout in (
        (rf"{_YEAR}\D?\d\d\D?\d\d\D{{0,4}}\d\d\D?\d\d\D?\d\d", _SUBSECOND, "%Y%m%d%H%M%S"),
        (rf"{_YEAR}\d{{8}}|{_YEAR}\D?\d\d\D?\d\d\D\d\d[-:h]\d\d", "()", "%Y%m%d%H%M"),
        (rf"{_YEAR}[-_.]\d\d[-_.]\d\d", "()", "%Y%m%d"),
        (r"\d\d[-:.h]\d\d[-:.m]\d\d", _SUBSECOND, "%H%M%S"),
        (r"\d\dm\d\d", _SUBSECOND, "%M%S"),
    )
}
# These words say what the number after them counts.
_NAMES_A_CAMERA = re.compile(r"(?<![a-z])(cam(era)?|view|c|ch(annel)?|z)[-_ .]?$")
_NAMES_A_CLIP = re.compile(r"(?<![a-z])(seq(uence)?|scene|clip|take|shot|vid(eo)?|run|ep(isode)?)[-_ .]?$")
_NAMES_TIME = re.compile(r"(?<![a-z])(frame|frm|fr|f|t|time|step)[-_ .]?$")
_KITTI_NAME = re.compile(r"\d{6}_[012]\d")  # the scene, and then the frame, of which 10 and 11 are scored
_NAMES_A_PICTURE = re.compile(r"(?<![a-z])(image|img|im)[-_ .]?$")


class AmbiguousNamesError(FlowtrainError):
    """The files' names can be paired in two ways."""


@dataclass(frozen=True)
class FrameChoice:
    """The user's `frames` and `max_step` keys."""

    pattern: str | None = None  # * is any text, and # the number that counts time
    max_step: float | None = None  # the longest step of that number within a pair; None infers it
    prefix: str = ""  # "data." if the keys have that prefix, for messages

    def __post_init__(self) -> None:
        pattern, step = self.pattern or "", self.max_step
        is_plain = pattern.count("#") <= 1 and "/" not in pattern
        require(is_plain, f"{self.prefix}frames", "a file's name, with at most one #", pattern)
        require(step is None or step > 0, f"{self.prefix}max_step", "above 0", step)

    def match(self, stem: str) -> re.Match[str] | None:
        text = re.sub(r"\.[a-zA-Z]{3,4}$|\.\*$", "", self.pattern or "*")  # The suffix is ignored.
        parts = {"*": ".*", "#": r"(?<!\d)(\d+(?:\.\d+)??)(?!\d)"}
        return re.fullmatch("".join(parts.get(one, re.escape(one)) for one in text), stem, re.I | re.S)

    def chosen(self, folder: Path, stems: Collection[str]) -> list[str]:
        if not (found := list(filter(self.match, stems)) if self.pattern else list(stems)):
            raise FlowtrainError(
                f"{folder}: {self.prefix}frames={self.pattern} fits no name, such as {min(stems)}"
            )
        return found

    def example(self, template: Sequence[str], time: int | None = None) -> str:
        """Spell the key that chooses this template, with # for its number at index `time`."""
        marks = ["#" if place == time else "*" for place in range(len(template) - 1)]
        text = "".join(text + mark for text, mark in zip(template, [*marks, ""], strict=True))
        return f"{self.prefix}frames='{text}'"

    def describe_gaps(self, gaps: Sequence[tuple[str, str]]) -> str:
        which = "the gap" if len(gaps) == 1 else f"{len(gaps)} gaps, such as that"
        first, second = gaps[0]
        return f"no pair crosses {which} from {first} to {second}; {self.prefix}max_step=N would allow it"


class Series(NamedTuple):
    """The frames of one camera or scene, along time."""

    template: tuple[str, ...]  # the text round the numbers
    names: list[str]
    times: list[Number]
    usual_step: Number
    longest_step: Number | float

    def is_gap_after(self, place: int) -> bool:
        return not 0 < self.times[place + 1] - self.times[place] <= self.longest_step

    def gaps(self) -> list[tuple[str, str]]:
        return [pair for place, pair in enumerate(itertools.pairwise(self.names)) if self.is_gap_after(place)]

    def pairs(self) -> list[tuple[str, str]]:
        return [pair for segment in self.segments() for pair in itertools.pairwise(segment)]

    def segments(self) -> list[list[str]]:
        """Split the names at each gap."""
        starts = [0, *(place + 1 for place in range(len(self.names) - 1) if self.is_gap_after(place))]
        return [self.names[start:stop] for start, stop in itertools.pairwise([*starts, len(self.names)])]


def without_results(frames: Collection[str], flows: Collection[str]) -> list[str]:
    """Drop the stems of images that are not frames: X_flow, and what `predict` and `show` write for X."""
    # A numbered X_colour with no frame X is kept, since it is more likely a colour camera's frame.
    pictured = {*frames, *(stem for stem in flows if not _WHOLE.search(stem))}
    results = {stem + ending for stem in pictured for ending in RESULT_ENDINGS}
    return [stem for stem in frames if not stem.endswith("_flow") and stem not in results]


def find_series(
    folder: Path, stems: Collection[str], choice: FrameChoice, with_flow: Collection[str] = ()
) -> list[Series]:
    """Group stems into series. Those in `with_flow` have a flow file, so they should have a next frame."""
    if "#" in (choice.pattern or ""):
        found = [(stem, match) for stem in stems if (match := choice.match(stem))]
        rows = {stem: (Decimal(m[1]), (stem[: m.start(1)], stem[m.end(1) :])) for stem, m in found}
        return _build_series((), rows, choice)
    groups = defaultdict(list)
    for stem in sorted(stems, key=natural_order):
        groups[_parse(stem, _DECIMAL)[0]].append(stem)
    if len(groups) == len(stems) > 1 and not any(map(_WHOLE.search, with_flow)):
        return _of_unlike_names(sorted(stems, key=natural_order), choice)
    wanted = [names for names in groups.values() if not with_flow or any(name in with_flow for name in names)]
    return [one for names in wanted for one in _of_one_template(folder, names, choice, with_flow)]


def _of_unlike_names(names: list[str], choice: FrameChoice) -> list[Series]:
    """Order names that share no template, such as 0001_ab3f and 0002_9c1d, or before and later.

    Names with the same number, such as left_0 and right_0, show one moment and make no pair.
    """
    numbers = [_parse(name, _WHOLE)[1] for name in names]
    if all(name[0].isdecimal() for name in names) or (len({*map(tuple, numbers)}) == 1 and numbers[0]):
        rows = {name: (int(found[0]), ()) for name, found in zip(names, numbers, strict=True)}
        return _build_series((), rows, choice)
    return [Series((), names, list(range(len(names))), 1, 1)]


def _parse(stem: str, number: re.Pattern[str]) -> _Parsed:
    """Return the template and the numbers. A date or a time of day counts as one number."""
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
    """The dot in 1.25 may be a decimal point or a separator. Take the reading that gives more pairs."""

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
        if _pair_count(decimal) < len(names) - 1:  # The decimal reading wins only if it leaves no gap.
            raise
        return decimal
    # This breaks a tie: nobody writes the decimal after 1.9 as 1.10.
    looks_whole = not fractions or any(len(digits) > 1 and digits[-1] == "0" for digits in fractions)
    return max([whole, decimal] if looks_whole else [decimal, whole], key=_pair_count)


def _by_time(
    folder: Path, parsed: dict[str, _Parsed], choice: FrameChoice, with_flow: Collection[str]
) -> list[Series]:
    """Decide which of the template's numbers counts time. `columns` holds each number's values."""
    names, template = list(parsed), next(iter(parsed.values()))[0]
    digits = list(zip(*(numbers for _, numbers in parsed.values()), strict=True))
    columns = [[Decimal(one) if "." in one else int(one) for one in column] for column in digits]
    varying = [place for place, column in enumerate(columns) if len(set(column)) > 1]
    cameras = [place for place in varying if len(columns) > 1 and _NAMES_A_CAMERA.search(template[place])]
    candidates = [place for place in varying if place not in cameras]
    if len(varying) > 1:  # If it is the only one that varies, the number in video_0001 counts frames.
        candidates = [place for place in candidates if not _NAMES_A_CLIP.search(template[place])]
    # A number that never repeats, such as a timestamp beside a counter, tells no series apart.
    unique = [place for place in candidates if len(set(columns[place])) == len(names)]
    options = {}
    for time in unique or candidates:
        others = [columns[place] for place in varying if place != time and place not in unique]
        rows = {name: (columns[time][n], tuple(one[n] for one in others)) for n, name in enumerate(names)}
        # The other numbers may be mere remarks, such as a speed. Then the usual step is that of all frames.
        is_one_clock = time in unique and candidates == varying
        if _pair_count(series := _build_series(template, rows, choice, is_one_clock)):
            options[time] = series
    if not options:
        times = columns[-1] if columns else [0] * len(names)
        return [Series(template, [name], [time], 1, 1) for name, time in zip(names, times, strict=True)]
    if unique:
        return max(options.values(), key=_usual_step_count)

    if 1 in options and all(map(_KITTI_NAME.fullmatch, names)) and {10, 11} <= set(columns[1]):
        return options[1]

    def merit(time: int) -> tuple[bool, int, bool]:
        """Prefer a word such as "frame", then more pairs that have flow, then a final "img"."""
        followed = sum(first in with_flow for one in options[time] for first, _ in one.pairs())
        is_last_picture = time == len(columns) - 1 and bool(_NAMES_A_PICTURE.search(template[time]))
        return bool(_NAMES_TIME.search(template[time])), followed, is_last_picture

    best, *rest = sorted(options, key=merit, reverse=True)
    if rest and merit(rest[0]) == merit(best):
        ways = [next(pair for one in options[time] for pair in one.pairs()) for time in (best, rest[0])]
        raise AmbiguousNamesError(
            f"{folder}: the names do not say which number counts time. To pair {' with '.join(ways[0])}, set "
            f"{choice.example(template, best)}; to pair {' with '.join(ways[1])}, set "
            f"{choice.example(template, rest[0])}"
        )
    return options[best]


def _build_series(
    template: tuple[str, ...],
    rows: Mapping[str, tuple[Number, tuple[object, ...]]],
    choice: FrameChoice,
    is_one_clock: bool = False,
) -> list[Series]:
    """`rows` holds, for each name, its time and the other values that tell its series apart."""
    members = defaultdict(list)
    for name in sorted(rows, key=natural_order):
        members[rows[name][1]].append((rows[name][0], name))
    ordered = [sorted(one) for one in members.values()]
    pooled = _steps([sorted(itertools.chain(*ordered))] if is_one_clock else ordered)
    found = []
    for one in ordered:
        own = [] if is_one_clock else _steps([one])
        usual = statistics.median_low(own if len(own) > 1 else pooled or [1])  # One step is too few to go by.
        longest = Decimal(str(choice.max_step)) if choice.max_step else usual * _GAP
        found.append(Series(template, [name for _, name in one], [time for time, _ in one], usual, longest))
    return found


def _steps(series: list[list[tuple[Number, str]]]) -> list[Number]:
    return [b - a for one in series for (a, _), (b, _) in itertools.pairwise(one) if b != a]


def _pair_count(series: Iterable[Series]) -> int:
    return sum(len(one.pairs()) for one in series)


def _usual_step_count(series: Iterable[Series]) -> int:
    return sum(b - a == one.usual_step for one in series for a, b in itertools.pairwise(one.times))
