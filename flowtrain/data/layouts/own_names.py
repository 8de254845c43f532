"""Which frames each of the user's flow files belongs to, by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flowtrain.data.io.folders import natural_order
from flowtrain.data.io.series import AmbiguousNamesError, FrameChoice, Series, find_series

Key = tuple[str | int, ...]
FLOW_WORDS = {"flow", "flows", "flo", "opticalflow", "optical", "gt", "forward", "fwd", "fw"}
FRAME_WORDS = {"frame", "frames", "image", "images", "img", "imgs", "im", "rgb", "rgba", "color", "colour"}
BACKWARD_WORDS = {"backward", "backwards", "back", "bwd", "bw", "reverse", "rev", "inverse", "inv"}
_NOT_FRAMES = {"mask", "occ", "occlusion", "occlusions", "valid", "invalid", "depth", "disp", "seg", "label"}
# What a pair's first and second frame are called, as the end of a file's name or as two folders.
ROLES = (
    *(("1", "2"), ("0", "1"), ("a", "b"), ("first", "second"), ("prev", "next"), ("before", "after")),
    *(("source", "target"), ("src", "tgt"), ("src", "dst")),
)
_ROLE = re.compile(
    r"(?:(.*?)(?:[-_. ]|(?<=\d)(?=[a-z])))??(?:(?:image|img|im|frame|t)[-_]?)?(\d+|[a-z]+)", re.I | re.S
)
_FLOW_OF_A_NAME = re.compile(r"(?:(.*?)[-_. ])??(?:(?:flow|gt|forward|fwd|fw)[-_]?)+(?:01|12)?", re.I | re.S)


class NamedPair(NamedTuple):
    """The frames' stems, which are those that they should have if they are missing."""

    name: str
    first: str
    second: str
    flow: Path | None


def words(stem: str) -> Key:
    return tuple(
        int(one) if one.isdecimal() else one for one in re.findall(r"\d+|[^\W\d_]+", stem.casefold())
    )


def key_of(stem: str) -> Key:
    """What frame_0007 and flow_7 have in common."""
    return tuple(
        one for one in words(stem) if one not in FLOW_WORDS and one not in FRAME_WORDS and one != "to"
    )


def match_flows(
    folder: Path, frames: Collection[str], flows: Mapping[str, Path], choice: FrameChoice, is_apart: bool
) -> list[NamedPair]:
    """With `is_apart`, the flow has a folder of its own, so a file there is flow whatever it is called."""
    # A camera may be called back, too.
    backward = BACKWARD_WORDS.difference(word for stem in frames for word in words(stem))
    flows = {stem: path for stem, path in flows.items() if backward.isdisjoint(words(stem))}
    if not is_apart:
        flows = {stem: path for stem, path in flows.items() if _may_be_flow(path)} or flows
    if not flows:
        with suppress(AmbiguousNamesError):  # these may be any pictures
            pairs = (pair for one in find_series(folder, frames, choice) for pair in one.pairs())
            return [NamedPair(first, first, second, None) for first, second in pairs]
        return []
    found = _named_pairs(frames, flows, choice) or _naming_both_frames(frames, flows)
    return found or list(
        _along_series(folder, frames, _by_first_frame(folder, frames, flows, choice, is_apart), choice)
    )


def _says_flow(path: Path) -> bool:
    return path.suffix.lower() in (".flo", ".flo5") or "flow" in words(path.stem)


def _may_be_flow(path: Path) -> bool:
    return _says_flow(path) or _NOT_FRAMES.isdisjoint(words(path.stem))


def _named_pairs(frames: Collection[str], flows: Mapping[str, Path], choice: FrameChoice) -> list[NamedPair]:
    """NAME_img1, NAME_img2 and NAME_flow, and their like."""
    groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for stem in frames:
        if found := _ROLE.fullmatch(stem):
            groups[found[1] or ""][found[2].casefold()] = stem
    by_name = defaultdict(list)
    for stem, path in flows.items():
        found = _FLOW_OF_A_NAME.fullmatch(stem)
        by_name[(found[1] or "") if found else stem].append(path)
    # A third number makes it a sequence, unless the flow has the name of them all.
    fitting = (
        roles
        for name, group in groups.items()
        for roles in ROLES
        if name in by_name and group.keys() >= set(roles)
        if f"{name}_flow" in flows or all(role in roles for role in group if role.isdecimal())
    )
    if not (counts := Counter(fitting)):
        return _lone_named_pairs(groups, by_name)
    roles = counts.most_common(1)[0][0]
    example = next(name for name, group in groups.items() if name in by_name and group.keys() >= set(roles))
    endings = [groups[example][role][len(example) :] for role in roles]
    templates = {_template(name) for name in by_name.keys() & groups.keys()}
    names = {name for name, group in groups.items() if any(name + end in group.values() for end in endings)}
    names |= {name for name in by_name if name in groups or _template(name) in templates}
    pairs = []
    for name in sorted(names, key=natural_order):
        first, second = (groups[name].get(role, name + end) for role, end in zip(roles, endings, strict=True))
        pairs.append(NamedPair(name or first, first, second, _one_of(by_name[name], name)))
    if not choice.pattern and not any(map(str.isalpha, endings[0])):
        refuse_two_cameras(pairs, f"{choice.prefix}frames='#{endings[0]}'", f"{choice.prefix}frames='*'")
    return pairs


def refuse_two_cameras(pairs: list[NamedPair], key_for_cameras: str, key_for_pairs: str) -> None:
    """Numbered 0 and 1, these may be a stereo rig's. Then all but the last would have flow."""
    if len(pairs) > 1 and pairs[-1].flow is None and all(pair.flow for pair in pairs[:-1]):
        raise AmbiguousNamesError(
            f"{pairs[0].flow}: could lead to the other frame named {pairs[0].name}, or to {pairs[1].first} "
            f"if those are two cameras. For two cameras set {key_for_cameras}, and otherwise {key_for_pairs}"
        )


def _lone_named_pairs(
    groups: Mapping[str, dict[str, str]], flows: Mapping[str, list[Path]]
) -> list[NamedPair]:
    """None is whole, but their missing frames can still be named."""
    return [
        NamedPair(name, f"{name}_img1", f"{name}_img2", _one_of(flows[name], name))
        for name in sorted(flows.keys() & groups.keys(), key=natural_order)
        if {*groups[name].values()} < {f"{name}_img1", f"{name}_img2"}
    ]


def _naming_both_frames(frames: Collection[str], flows: Mapping[str, Path]) -> list[NamedPair]:
    """As 0003_0005.flo does. From a later to an earlier frame is backward flow."""
    by_key, pairs = {key_of(stem): stem for stem in frames}, []
    for stem in sorted(flows, key=natural_order):
        key = key_of(stem)
        if key in by_key:
            return []
        for first, second in ((key[:-1], key[:-2] + key[-1:]), (key[: len(key) // 2], key[len(key) // 2 :])):
            if (
                first in by_key
                and second in by_key
                and first
                and natural_order(by_key[first]) < natural_order(by_key[second])
            ):
                pairs.append(NamedPair(stem, by_key[first], by_key[second], flows[stem]))
                break
    return pairs


def _by_first_frame(
    folder: Path, frames: Collection[str], flows: Mapping[str, Path], choice: FrameChoice, is_apart: bool
) -> dict[str, Path]:
    """By the same name, else by the same name less words such as frame and flow, else by the numbers."""
    by_key, by_numbers, present = defaultdict(list), _by_numbers(frames, choice), set(frames)
    for stem in frames:
        by_key[key_of(stem)].append(stem)
    fits = {stem: [one for one in (stem, stem.removesuffix("_flow")) if one in present][:1] for stem in flows}
    fits = {stem: found or by_key.get(key_of(stem), []) for stem, found in fits.items()}
    if not any(fits.values()):
        plain = [stem for stem in flows if is_apart or key_of(stem) == _numbers(stem)]
        fits |= {stem: by_numbers.get(_numbers(stem), []) for stem in plain}
    found = defaultdict(list)
    for stem, stems in fits.items():
        if len(stems) > 1:
            first, second = sorted(stems)[:2]
            raise AmbiguousNamesError(
                f"{flows[stem]}: could be the flow of {first} or of {second}; "
                f"choose the frames, as in {choice.example(_template(first))}"
            )
        if stems:
            found[stems[0]].append(flows[stem])
    # Flow whose frame is missing still shows the step between frames.
    examples = {_template(stem): stems[0] for stem, stems in fits.items() if stems}
    for stem in (stem for stem, stems in fits.items() if not stems):
        example = examples.get(_template(stem), "") if examples else min(frames, default=stem)
        if (missing := _renumbered(example, stem)) and missing not in present:
            found[missing].append(flows[stem])
    return {stem: path for stem, paths in found.items() if (path := _one_of(paths, stem))}


def _by_numbers(frames: Iterable[str], choice: FrameChoice) -> dict[Key, list[str]]:
    """By all of a name's numbers, and by those that change from frame to frame."""
    groups, found = defaultdict(list), defaultdict(list)
    for stem in frames:
        if _NOT_FRAMES.isdisjoint(words(stem)):
            groups[_template(stem)].append((stem, _numbers(stem)))
    for group in groups.values():
        varies = [len(set(column)) > 1 for column in zip(*(numbers for _, numbers in group), strict=True)]
        for stem, numbers in group:
            changing = tuple(number for number, is_so in zip(numbers, varies, strict=True) if is_so)
            marked = choice.match(stem) if "#" in (choice.pattern or "") else None
            for key in {numbers, _numbers(marked[1]) if marked else changing} - {()}:
                found[key].append(stem)
    return found


def _along_series(
    folder: Path, frames: Collection[str], flows: Mapping[str, Path], choice: FrameChoice
) -> Iterator[NamedPair]:
    for series in find_series(folder, {*frames, *flows}, choice, flows) if flows else ():
        if flows.keys().isdisjoint(series.names):
            continue  # such as masks, or a camera that has no flow
        for place, first in enumerate(series.names):
            if place + 1 < len(series.names) and not series.is_gap_after(place):
                yield NamedPair(first, first, series.names[place + 1], flows.get(first))
            elif first in flows:
                yield NamedPair(first, first, _next_name(series, place), flows[first])


def _next_name(series: Series, place: int) -> str:
    name, time = series.names[place], series.times[place]
    for digits in reversed(list(re.finditer(r"\d+", name))):
        if int(digits[0]) == time and series.usual_step % 1 == 0:
            later = str(int(time + series.usual_step)).zfill(len(digits[0]))
            return name[: digits.start()] + later + name[digits.end() :]
    return f"the frame after {name}"


def _one_of(paths: list[Path], name: str) -> Path | None:
    """A bare .npy may be a depth map or a pose, and a PNG beside another format a mere picture of it."""

    def rank(path: Path) -> tuple[bool, ...]:
        is_png = path.suffix.lower() == ".png"
        return not _says_flow(path), is_png, path.stem != f"{name}_flow", path.stem != name

    best = [path for path in sorted(paths) if rank(path) == min(map(rank, paths))]
    if len(best) > 1:
        raise AmbiguousNamesError(f"{best[0]} and {best[1]} could both be the flow of {name}; move one away")
    return best[0] if best else None


def _renumbered(frame: str, flow: str) -> str | None:
    """The name of a frame like this one, with the flow's numbers."""
    parts, numbers = re.split(r"(\d+)", frame), re.findall(r"\d+", flow)
    if not numbers or len(numbers) != len(parts) // 2:
        return None
    parts[1::2] = [
        new.zfill(len(old)) if old[0] == "0" else new for old, new in zip(parts[1::2], numbers, strict=True)
    ]
    return "".join(parts)


def _numbers(stem: str) -> Key:
    return tuple(map(int, re.findall(r"\d+", stem)))


def _template(stem: str) -> tuple[str, ...]:
    return tuple(re.split(r"\d+", stem.casefold()))
