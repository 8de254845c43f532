"""Hold a network against OpenCV's DIS on real pairs, and against shifts whose flow is known exactly.

DIR holds Middlebury, FlyingChairs, Sintel and KITTI 2012, or some pairs of each, in their official layouts.
Exits with 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from lib.step_measures import median_seconds

from flowtrain import load_model
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.dis import dis_flow
from flowtrain.data.sample import Flow, Frame, Sample
from flowtrain.evaluation.estimates import Predictor
from flowtrain.models.loading import SHIPPED

FOLDERS = {
    "middlebury": "Middlebury",
    "chairs": "FlyingChairs_release",
    "sintel_final": "Sintel",
    "kitti2012": "KITTI2012",
}
SHIFTS = ((1, 0), (0, -2), (-3, 3), (8, 0), (-11, -11), (0, 32), (45, -45), (-64, 0))
SIZES = ((720, 1280), (1080, 1920))
SEAM = 64  # pixels
Row = tuple[str, bool]


def error(flow: Flow, pair: Sample) -> float:
    return float(np.linalg.norm(flow - pair.flow, axis=2)[pair.valid].mean())


def beside_dis(predict: Predictor, sets: dict[str, list[Sample]]) -> Iterator[Row]:
    for name, pairs in sets.items():
        ours, theirs = (
            np.mean([error(one(p.first, p.second), p) for p in pairs]) for one in (predict, dis_flow)
        )
        yield f"{name}, {len(pairs)} pairs: EPE {ours:.3f}, DIS {theirs:.3f}", bool(ours < theirs)


def shifted_error(predict: Predictor, frame: Frame, u: int, v: int) -> float:
    """Return the EPE between two windows of the frame that are (u, v) apart, where they overlap."""

    def window(image: np.ndarray, right: int, down: int) -> np.ndarray:
        return image[max(down, 0) : len(image) + min(down, 0), max(right, 0) : image.shape[1] + min(right, 0)]

    flow = predict(window(frame, u, v), window(frame, -u, -v))
    return float(np.linalg.norm(window(flow, -u, -v) - (u, v), axis=2).mean())


def known_motion(predict: Predictor, sets: dict[str, list[Sample]]) -> Iterator[Row]:
    still = max(shifted_error(predict, pair.first, 0, 0) for pairs in sets.values() for pair in pairs)
    yield f"identical frames, the worst of all: EPE {still:.3f} (target 0.05)", still < 0.05
    moved = max(shifted_error(predict, pairs[0].first, *shift) for pairs in sets.values() for shift in SHIFTS)
    yield (
        f"shifts of 1 to 64 px, the worst of each set's first frame: EPE {moved:.3f} (target 0.3)",
        moved < 0.3,
    )


def enlarged(pair: Sample, size: tuple[int, int]) -> list[Frame]:
    """Pad the pair to `size` with mirror images of itself."""
    margins = (0, size[0] - pair.first.shape[0]), (0, size[1] - pair.first.shape[1]), (0, 0)
    return [np.pad(frame, margins, mode="symmetric") for frame in (pair.first, pair.second)]


def frame_sizes(predict: Predictor, pairs: list[Sample]) -> Iterator[Row]:
    """Score each pair alone and within a larger frame. The seam is left out, as mirrored motion meets it."""
    pairs = [replace(pair, valid=np.pad(pair.valid[:-SEAM, :-SEAM], (0, SEAM))) for pair in pairs]
    alone = np.mean([error(predict(pair.first, pair.second), pair) for pair in pairs])
    for size in SIZES:
        corners = (
            predict(*enlarged(pair, size))[: pair.flow.shape[0], : pair.flow.shape[1]] for pair in pairs
        )
        inside = np.mean([error(flow, pair) for flow, pair in zip(corners, pairs, strict=True)])
        text = (
            f"middlebury inside {size[1]}x{size[0]}: EPE {inside:.3f}, alone {alone:.3f} (target: within 10%)"
        )
        yield text, bool(inside < 1.1 * alone)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--checkpoint", default=SHIPPED)
    options = parser.parse_args()
    predict, sets, missed = load_model(options.checkpoint).predict, {}, False
    for name, folder in FOLDERS.items():
        pairs = open_dataset(DataConfig(name, f"{options.folder}/{folder}", "all"), "val").pairs
        sets[name] = [pairs[index] for index in range(min(len(pairs), 20))]
    for rows in (
        beside_dis(predict, sets),
        known_motion(predict, sets),
        frame_sizes(predict, sets["middlebury"]),
    ):
        for text, is_met in rows:
            print(text + ("" if is_met else "  MISSED"), flush=True)
            missed |= not is_met
    for size in ((480, 640), SIZES[-1]):
        frames = enlarged(sets["middlebury"][0], size)
        jobs = {"ours": partial(predict, *frames), "DIS": partial(dis_flow, *frames)}
        seconds = median_seconds(jobs, 3, torch.device("cpu"))
        print(f"{size[1]}x{size[0]}: {seconds['ours']:.2f} s a pair, DIS {seconds['DIS']:.3f} s")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
