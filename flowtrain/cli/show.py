"""`flowtrain show`"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from flowtrain.atomic import check_writable, replacing
from flowtrain.cli.configuration import parse_config, split_paths
from flowtrain.data.io.flow_files import read_flow
from flowtrain.data.io.folders import flow_files_below, natural_order
from flowtrain.data.io.images import FRAME_SUFFIXES, write_png
from flowtrain.data.io.reading import check_same_size
from flowtrain.data.io.sequences import USUAL_RATE
from flowtrain.data.io.video import VideoWriter
from flowtrain.data.sample import Frame
from flowtrain.errors import FlowtrainError, require_choice
from flowtrain.evaluation.arrows import arrows_of
from flowtrain.evaluation.pictures import ColourConfig, SteadyScale, flow_to_colour
from flowtrain.outputs import claim_file
from flowtrain.paths import user_path

_ABOUT = """Draw flow files, in any format that flowtrain reads, as colours or arrows.

examples:
  flowtrain show motion.flo output=motion.png
  flowtrain show Sintel/training/flow style=arrows
  flowtrain show predicted output=flow.mp4 max_flow=20"""


@dataclass
class ShowConfig(ColourConfig):
    output: str = "shown"  # a folder, a .png for one flow, or an .mp4
    style: str = "colour"
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("style", self.style, ("colour", "arrows"))


def main(arguments: Sequence[str]) -> int:
    given, keys = split_paths(arguments)
    config = parse_config("show", ShowConfig, keys, _ABOUT)
    if not given:
        raise FlowtrainError("show needs a flow file, or a folder of them; see --help")
    output, flows = user_path(config.output), _find([user_path(path) for path in given])
    is_video = output.suffix.lower() == ".mp4"
    if is_video:
        flows = {path: name for path, name in flows.items() if not _has_forward_twin(path, flows)}
    targets = [output] if is_video else _picture_paths(flows, output, config.style)
    inputs = {path.resolve() for path in flows}
    for target in targets:
        claim_file(target, config.overwrite, inputs)
    check_writable(targets[0])

    # Each folder is a scene of its own, and a fast one must not make the next one pale.
    scales = {path.parent: SteadyScale(config.max_flow) for path in flows}
    paths = tqdm(flows, unit="file", leave=False, disable=None)
    pictures = ((path, _draw(path, scales[path.parent], config)) for path in paths)
    if is_video:
        _write_video(output, pictures)
    else:
        for target, (_, picture) in zip(targets, pictures, strict=True):
            write_png(target, picture)
    print(f"wrote {targets[0]}" if len(targets) == 1 else f"wrote {len(targets)} pictures in {output}")
    what = "full colour" if config.style == "colour" else "an arrow that reaches the next one"
    if len(scales) == 1 or config.max_flow:
        print(scales.popitem()[1].describe(what))
    else:
        print("each folder has its own scale; max_flow=N gives all the same")
    return 0


def _find(given: list[Path]) -> dict[Path, Path]:
    """Each flow file in order, with its path below the folder that was given."""
    found: dict[Path, Path] = {}
    for path in sorted(given, key=lambda path: natural_order(str(path))):  # A shell puts 10 before 2.
        if not path.exists():
            raise FlowtrainError(f"{path}: no such file or folder")
        if not path.is_dir():
            found[path] = Path(path.name)
        elif below := flow_files_below(path):
            found |= {file: file.relative_to(path) for file in below}
        else:
            raise FlowtrainError(f"{path}: holds no flow file")
    return found


def _has_forward_twin(path: Path, flows: dict[Path, Path]) -> bool:
    """A video of what `predict backward=true` wrote would otherwise flicker between the directions."""
    stem = path.stem.removesuffix("_backward")
    return stem not in (path.stem, "") and path.with_stem(stem) in flows


def _picture_paths(flows: dict[Path, Path], output: Path, style: str) -> list[Path]:
    if output.suffix.lower() == ".png":
        if len(flows) > 1:
            raise FlowtrainError(f"output={output}: a picture takes one flow; give a folder or an .mp4")
        return [output]
    if output.suffix.lower() in (*FRAME_SUFFIXES, ".pdf", ".svg", ".avi", ".mov", ".mkv", ".webm"):
        raise FlowtrainError(f"output={output}: expected a folder, a .png or an .mp4")
    sources: dict[Path, Path] = {}
    for path, name in flows.items():
        target = output / name.with_name(f"{name.stem}_{style}.png")
        if (other := sources.setdefault(target, path)) != path:
            raise FlowtrainError(
                f"{other} and {path} would both be drawn as {target}; show each with another output="
            )
    return list(sources)


def _write_video(output: Path, pictures: Iterator[tuple[Path, Frame]]) -> None:
    """It appears only when it is whole, so that a bad flow file costs no earlier video."""
    first = None
    with replacing(output) as scratch, closing(VideoWriter(output, USUAL_RATE, scratch)) as video:
        for path, picture in pictures:
            first = first or (path, picture.shape)
            check_same_size(f"the picture of {path}", picture.shape, *first)
            video.add(picture).result()


def _draw(path: Path, scale: SteadyScale, config: ShowConfig) -> Frame:
    flow, valid = read_flow(path)
    full_pixels = scale.follow(torch.from_numpy(flow[valid]))
    if config.style == "arrows":
        return arrows_of(flow, valid, full_pixels)
    return flow_to_colour(flow, valid, max_flow=full_pixels, wheel=config.wheel)
