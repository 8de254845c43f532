"""PWC-Net's time and memory beside a plain one's, and the reader's cost, on this machine's CPU.

It takes about five minutes on two cores, which must be otherwise idle. Exits with 1 if a target is missed.
"""

import argparse
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from lib.plain_pwcnet import PlainPWCNet
from lib.step_measures import (
    Job,
    both_passes,
    give_back_freed_memory,
    loss_of,
    median_seconds,
    peak_bytes,
    saved_bytes,
    share_outside_convolutions,
)

from flowtrain import PWCNet
from flowtrain.allocator import keep_freed_memory
from flowtrain.cli.configuration import compose_config
from flowtrain.data.datasets import open_datasets
from flowtrain.data.pipeline.loader import BatchReader
from flowtrain.data.pipeline.shared_batches import SharedBatch, open_slots
from flowtrain.models.sequence import SequencePredictor
from flowtrain.ops.convolution import allowing_winograd
from flowtrain.training.config import RunConfig

CPU = torch.device("cpu")
CROP, BATCH, FULL_HD = (384, 448), 2, (1088, 1920)  # 1080p is resized to a multiple of 64
SIZES = (CROP, (640, 896), (1216, 1472))  # 1, 3.3 and 10.4 times the pixels
Row = tuple[str, str, bool | None]  # what, the figures, and whether they meet the target if there is one


def networks() -> tuple[PWCNet, PlainPWCNet]:
    torch.manual_seed(0)
    network = PWCNet()
    return network, PlainPWCNet(network)


def beside(name: str, ours: float, plain: float, unit: str, target: float | None = None) -> Row:
    digits = 2 if unit == "s" else 0
    text = f"{ours:.{digits}f} {unit}, plain {plain:.{digits}f} {unit}: {plain / ours:.2f}x"
    return (
        (name, text, None) if target is None else (name, f"{text} (target {target}x)", plain / ours >= target)
    )


def growth(name: str, figures: list[float]) -> Row:
    each = [figure / (height * width) for figure, (height, width) in zip(figures, SIZES, strict=True)]
    text = ", ".join(f"{one / each[0]:.2f}" for one in each)
    return (
        f"{name} a pixel, at 1, 3.3 and 10.4x the pixels",
        f"{text} (target 1.25)",
        max(each) <= 1.25 * each[0],
    )


def memory() -> Iterator[Row]:
    give_back_freed_memory()
    (ours, plain), frames = networks(), torch.rand(2, BATCH, 3, *CROP)
    saved = [saved_bytes(one, frames) / BATCH / 1e6 for one in (ours, plain)]
    yield beside("saved for backward, a pair", saved[0], saved[1], "MB", 2.5)
    mine, theirs = (
        torch.autograd.grad(loss_of(one, frames), list(ours.parameters())) for one in (ours, plain)
    )
    gap = torch.nn.utils.get_total_norm([a - b for a, b in zip(mine, theirs, strict=True)])
    gap /= torch.nn.utils.get_total_norm(theirs)
    yield "gradient's distance from plain's", f"{gap:.0e} of its norm", bool(gap < 1e-3)

    def peak(network: torch.nn.Module, frames: torch.Tensor) -> float:
        return peak_bytes(partial(both_passes, network, frames), CPU) / 1e6

    plain_peak = peak(plain, frames)
    yield beside("peak of both passes", peak(ours, frames), plain_peak, "MB", 1)
    yield growth("peak", [peak(ours, torch.rand(2, 1, 3, *size)) for size in SIZES])
    ours.recomputes_activations = True
    yield beside("peak with speed.recompute_activations", peak(ours, frames), plain_peak, "MB")
    frames = torch.rand(2, 1, 3, *FULL_HD)
    with torch.no_grad():
        peaks = [peak_bytes(partial(one.eval(), *frames), CPU) / 1e6 for one in (ours, plain)]
    yield beside("peak of inference at 1080p", peaks[0], peaks[1], "MB", 2)


def speed() -> Iterator[Row]:
    keep_freed_memory()
    (ours, plain), frames = networks(), torch.rand(2, BATCH, 3, *CROP)
    jobs = {name: partial(both_passes, one, frames) for name, one in (("ours", ours), ("plain", plain))}
    seconds = median_seconds({**jobs, "direct": allowing_winograd(False)(jobs["ours"])}, 7, CPU, warm=2)
    yield beside("both passes", seconds["ours"], seconds["plain"], "s", 1.15)
    yield beside("with speed.winograd=false", seconds["direct"], seconds["plain"], "s")
    outside = float(np.median([share_outside_convolutions(jobs["ours"]) for _ in range(5)]))
    yield "outside convolutions", f"{outside:.1%} (target 8%)", outside <= 0.08
    sized = {str(size): partial(both_passes, ours, torch.rand(2, 1, 3, *size)) for size in SIZES}
    yield growth("time", list(median_seconds(sized, 3, CPU).values()))

    video = np.random.default_rng(0).integers(256, size=(2, *FULL_HD, 3), dtype=np.uint8)
    along, there_and_back = SequencePredictor(ours.eval()), [video, video[::-1]]
    pair = torch.from_numpy(video)[:, None].permute(0, 1, 4, 2, 3).contiguous() / 255

    def next_pair() -> None:
        there_and_back.reverse()
        along(*there_and_back[0])

    whole: dict[str, Job] = {
        "ours": partial(ours.predict, *video),
        "video": next_pair,
        "plain": partial(plain.eval(), *pair),
    }
    with torch.no_grad():
        seconds = median_seconds(whole, 3, CPU)
    yield beside("inference at 1080p", seconds["ours"], seconds["plain"], "s")
    yield beside("the same along a video", seconds["video"], seconds["plain"], "s")


def reading(root: str) -> Iterator[Row]:
    """All that a loader worker does for a pair, with the files in the page cache."""
    keep_freed_memory()
    torch.set_num_threads(1)
    config = compose_config("train", RunConfig, ["experiment=chairs", f"data.root={root}"])
    source = BatchReader(open_datasets(config.data, "train")[0].pairs, config.augment, 8, 0)
    with open_slots(1) as [slot]:
        jobs = {
            "read": lambda: source.batch(0),
            "shared": lambda: SharedBatch.of(source.batch(0), slot).collect(),
        }
        each = {name: 1000 * seconds / 8 for name, seconds in median_seconds(jobs, 50, CPU).items()}
    yield "reading a FlyingChairs pair into a batch", f"{each['read']:.2f} ms (target 2)", each["read"] <= 2
    yield "and handing it over from a worker", f"{each['shared']:.2f} ms", None


def report(part: Callable[[], Iterator[Row]]) -> None:
    missed = False
    for name, text, is_met in part():
        print(f"{name:<50}{text}{'  MISSED' if is_met is False else ''}", flush=True)
        missed |= is_met is False
    sys.exit(missed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chairs", metavar="DIR", help="FlyingChairs, to time its reading")
    parser.add_argument("--only", choices=("memory", "speed", "reading"))
    options = parser.parse_args()
    parts: dict[str, Callable[[], Iterator[Row]]] = {"memory": memory, "speed": speed}
    if options.chairs:
        parts["reading"] = partial(reading, options.chairs)
    elif options.only == "reading":
        parser.error("reading needs --chairs DIR")
    print(
        f"torch {torch.__version__}, {torch.get_num_threads()} threads; batch {BATCH} at {CROP[0]}x{CROP[1]}"
    )
    codes = []
    for name in [options.only] if options.only else parts:
        # A process each, since they set the allocator differently.
        process = multiprocessing.get_context("spawn").Process(target=report, args=(parts[name],))
        process.start()
        process.join()
        codes.append(process.exitcode)
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
