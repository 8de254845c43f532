"""Tell from their names which two frames each of the user's flow files belongs to."""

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
_FILLER_WORDS = {*FLOW_WORDS, *FRAME_WORDS, "to"}
NOT_FRAMES = {"mask", "occ", "occlusion", "occlusions", "valid", "invalid", "depth", "disp", "seg", "label"}
# The usual names of a pair's first and second frame, at the end of a file's name or as two folders.
ROLES = (
    *(("1", "2"), ("0", "1"), ("a", "b"), ("first", "second"), ("prev", "next"), ("before", "after")),
    *(("source", "target"), ("src", "tgt"), ("src", "dst")),
)
_ROLE = re.compile(
    r"(?:(.*?)(?:[-_. ]|(?<=\d)(?=[a-z])))??(?:(?:image|img|im|frame|t)[-_]?)?(\d+|[a-z]+)", re.I | re.S
)
_FLOW_OF_A_NAME = re.compile(r"(?:(.*?)[-_. ])??(?:(?:flow|gt|forward|fwd|fw)[-_]?)+(?:01|12)?", re.I | re.S)


class NamedPair(NamedTuple):
    """`first` and `second` are stems. A missing frame has the stem that it ought to have."""

    name: str
    first: str
    second: str
    flow: Path | None


def words(stem: str) -> Key:
    parts = re.findall(r"\d+|[^\W\d_]+", stem.casefold())
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def key_of(stem: str) -> Key:
    """Drop words such as frame and flow, so that frame_0007 and flow_7 get the same key."""
    return tuple(word for word in words(stem) if word not in _FILLER_WORDS)


def match_flows(
    folder: Path, frames: Collection[str], flows: Mapping[str, Path], choice: FrameChoice, is_apart: bool
) -> list[NamedPair]:
    """Try each naming scheme in turn. If the flow `is_apart`, in its own folder, any file there is flow."""
    # A word such as "back" means backward flow only if no frame has it, since a camera may be called so.
    backward = BACKWARD_WORDS.difference(word for stem in frames for word in words(stem))
    flows = {stem: path for stem, path in flows.items() if backward.isdisjoint(words(stem))}
    if not is_apart:
        flows = {stem: path for stem, path in flows.items() if _may_be_flow(path)} or flows
    if not flows:
        with suppress(AmbiguousNamesError):  # With no flow, these may be any pictures, so it is no error.
            stems = (pair for one in find_series(folder, frames, choice) for pair in one.pairs())
            return [NamedPair(first, first, second, None) for first, second in stems]
        return []
    if pairs := _named_pairs(frames, flows, choice) or _naming_both_frames(frames, flows):
        return pairs
    flow_of = _by_first_frame(frames, flows, choice, is_apart)
    return list(_along_series(folder, frames, flow_of, choice))


def _says_flow(path: Path) -> bool:
    return path.suffix.lower() in (".flo", ".flo5") or "flow" in words(path.stem)


def _may_be_flow(path: Path) -> bool:
    return _says_flow(path) or NOT_FRAMES.isdisjoint(words(path.stem))


def _named_pairs(frames: Collection[str], flows: Mapping[str, Path], choice: FrameChoice) -> list[NamedPair]:
    """Pair names such as NAME_img1, NAME_img2 and NAME_flow."""
    groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for stem in frames:
        if found := _ROLE.fullmatch(stem):
            groups[found[1] or ""][found[2].casefold()] = stem
    by_name = defaultdict(list)
    for stem, path in flows.items():
        found = _FLOW_OF_A_NAME.fullmatch(stem)
        by_name[(found[1] or "") if found else stem].append(path)
    # A third numbered frame means a sequence, unless the flow is called NAME_flow.
    fitting = (
        roles
        for name, group in groups.items()
        for roles in ROLES
        if name in by_name and group.keys() >= set(roles)
        if f"{name}_flow" in flows or all(role in roles for role in group if role.isdecimal())
    )
    if not (counts := Counter(fitting)):
        return _lone_named_pairs(groups, by_name)
    # Take the commonest naming for the whole folder, so that pairs with a missing file are listed too.
    roles = counts.most_common(1)[0][0]
    example = next(name for name, group in groups.items() if name in by_name and group.keys() >= set(roles))
    endings = [groups[example][role][len(example) :] for role in roles]
    templates = {_template(name) for name in by_name.keys() & groups.keys()}
    names = {name for name, group in groups.items() if any(name + end in group.values() for end in endings)}
    names |= {name for name in by_name if name in groups or _template(name) in templates}
    pairs = []
    for name in sorted(names, key=natural_order):
        first, second = (groups[name].get(role, name + end) for role, end in zip(roles, endings, strict=True))
        pairs.append(NamedPair(name or first, first, second, _likeliest(by_name[name], name)))
    if not choice.pattern and not any(map(str.isalpha, endings[0])):
        refuse_two_cameras(pairs, f"{choice.prefix}frames='#{endings[0]}'", f"{choice.prefix}frames='*'")
    return pairs


def refuse_two_cameras(pairs: list[NamedPair], key_for_cameras: str, key_for_pairs: str) -> None:
    """Frames 0 and 1 may be a stereo rig's two views. The sign is that only the last pair lacks flow."""
    if len(pairs) > 1 and pairs[-1].flow is None and all(pair.flow for pair in pairs[:-1]):
        raise AmbiguousNamesError(
            f"{pairs[0].flow}: could lead to the other frame named {pairs[0].name}, or to {pairs[1].first} "
            f"if those are two cameras. For two cameras set {key_for_cameras}, and otherwise {key_for_pairs}"
        )


def _lone_named_pairs(
    groups: Mapping[str, dict[str, str]], flows: Mapping[str, list[Path]]
) -> list[NamedPair]:
    """List the pairs that have only one frame, so that the missing one can be named."""
    return [
        NamedPair(name, f"{name}_img1", f"{name}_img2", _likeliest(flows[name], name))
        for name in sorted(flows.keys() & groups.keys(), key=natural_order)
        if {*groups[name].values()} < {f"{name}_img1", f"{name}_img2"}
    ]


def _naming_both_frames(frames: Collection[str], flows: Mapping[str, Path]) -> list[NamedPair]:
    """Pair by flow names such as 0003_0005.flo. Backward flow, such as 0005_0003.flo, is skipped."""
    by_key, pairs = {key_of(stem): stem for stem in frames}, []
    for stem in sorted(flows, key=natural_order):
        key = key_of(stem)
        if key in by_key:
            return []
        for first, second in ((key[:-1], key[:-2] + key[-1:]), (key[: len(key) // 2], key[len(key) // 2 :])):
            names = [by_key[one] for one in (first, second) if one in by_key]
            if first and len(names) == 2 and natural_order(names[0]) < natural_order(names[1]):
                pairs.append(NamedPair(stem, names[0], names[1], flows[stem]))
                break
    return pairs


def _by_first_frame(
    frames: Collection[str], flows: Mapping[str, Path], choice: FrameChoice, is_apart: bool
) -> dict[str, Path]:
    """Map frames to their flow files: by the same stem, else by the same key, else by the same numbers."""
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
    return {stem: path for stem, paths in found.items() if (path := _likeliest(paths, stem))}


def _by_numbers(frames: Iterable[str], choice: FrameChoice) -> dict[Key, list[str]]:
    """Index each frame by all of its numbers, and also by only those that change from frame to frame."""
    groups, found = defaultdict(list), defaultdict(list)
    for stem in frames:
        if NOT_FRAMES.isdisjoint(words(stem)):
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
    """Pair each frame with the next of its series. `flows` maps a frame's stem to its flow file."""
    for series in find_series(folder, {*frames, *flows}, choice, flows) if flows else ():
        if flows.keys().isdisjoint(series.names):
            continue  # This series is masks, or a camera that has no flow.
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


def _likeliest(paths: list[Path], name: str) -> Path | None:
    """Choose the likeliest flow file. A bare .npy may be a depth map, and a PNG only a picture of flow."""

    def rank(path: Path) -> tuple[bool, ...]:
        is_png = path.suffix.lower() == ".png"
        return not _says_flow(path), is_png, path.stem != f"{name}_flow", path.stem != name

    best = [path for path in sorted(paths) if rank(path) == min(map(rank, paths))]
    if len(best) > 1:
        raise AmbiguousNamesError(f"{best[0]} and {best[1]} could both be the flow of {name}; move one away")
    return best[0] if best else None


def _renumbered(frame: str, flow: str) -> str | None:
    """Return this frame's name with the flow's numbers in place of its own."""
    parts, numbers = re.split(r"(\d+)", frame), re.findall(r"\d+", flow)
    if not numbers or len(numbers) != len(parts) // 2:
        return None
    widths = [len(old) if old[0] == "0" else 0 for old in parts[1::2]]
    parts[1::2] = map(str.zfill, numbers, widths)
    return "".join(parts)


def _numbers(stem: str) -> Key:
    return tuple(map(int, re.findall(r"\d+", stem)))


def _template(stem: str) -> tuple[str, ...]:
    return tuple(re.split(r"\d+", stem.casefold()))
