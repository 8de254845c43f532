"""Hold a network against pwcnet-small and OpenCV's DIS on real pairs, and against known motion.

DIR holds Middlebury, FlyingChairs, Sintel and both KITTIs, or some pairs of each, in their official layouts.
Exits with 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from lib import known_motion
from lib.step_measures import median_seconds, peak_bytes

from flowtrain import load_model
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.dis import dis_flow
from flowtrain.data.sample import Flow, Frame, Sample
from flowtrain.evaluation.estimates import Predictor
from flowtrain.models.loading import DEFAULT_WEIGHTS

BASELINE = "pwcnet-small"
FOLDERS = {
    "middlebury": "Middlebury",
    "chairs": "FlyingChairs_release",
    "sintel_final": "Sintel",
    "sintel_clean": "Sintel",
    "kitti2012": "KITTI2012",
    "kitti2015": "KITTI2015",
}
# The highest EPE, as a fraction of the baseline's. Every set must also beat DIS.
MOST_OF_BASELINE = {"middlebury": 1.0, "chairs": 0.8, "sintel_final": 0.8, "kitti2012": 0.8, "kitti2015": 0.8}
SHIFTS = ((1, 0), (0, -2), (-3, 3), (8, 0), (-11, -11), (0, 32), (45, -45), (-64, 0))
PANS = ((8, 0), (-20, 5))
BACKDROPS = ((0, 0, 0), (0, 177, 64))
SIZES = ((720, 1280), (1080, 1920))
SEAM = 64  # pixels
CPU = torch.device("cpu")
Row = tuple[str, bool]


def error(flow: Flow, pair: Sample) -> float:
    return known_motion.mean_length((flow - pair.flow)[pair.valid])


def on_real_pairs(predict: Predictor, baseline: Predictor, sets: dict[str, list[Sample]]) -> Iterator[Row]:
    for name, pairs in sets.items():
        ours, old, dis = (
            np.mean([error(one(p.first, p.second), p) for p in pairs])
            for one in (predict, baseline, dis_flow)
        )
        rivals = f"{BASELINE} {old:.3f} ({ours / old - 1:+.0%}), DIS {dis:.3f}"
        text = f"{name}, {len(pairs)} pairs: EPE {ours:.3f}, {rivals}"
        yield text, bool(ours < dis and ours <= MOST_OF_BASELINE.get(name, np.inf) * old)


def under(name: str, errors: Sequence[float], most: float) -> Row:
    text = f"{name}: EPE {np.mean(errors):.3f}, the worst of {len(errors)} {max(errors):.3f} (target {most})"
    return text, max(errors) < most


def on_known_motion(predict: Predictor, sets: dict[str, list[Sample]]) -> Iterator[Row]:
    shifted = partial(known_motion.shifted_error, predict)
    frames = [sets[name][0].first for name in ("middlebury", "chairs", "sintel_final", "kitti2012")]
    yield under("identical frames", [shifted(p.first, 0, 0) for pairs in sets.values() for p in pairs], 0.05)
    yield under("shifts of 1 to 64 px", [shifted(frame, *shift) for frame in frames for shift in SHIFTS], 0.3)
    yield under("grey frames with noise", [known_motion.noise_error(predict, (480, 640))], 0.2)
    inside, far = zip(
        *(known_motion.patch_errors(predict, f, c) for f in frames for c in BACKDROPS), strict=True
    )
    yield under("a patch that moves over one colour", inside, 0.5)
    yield under("the colour round that patch", far, 0.3)
    yield under(
        "letterbox bars",
        [known_motion.letterbox_error(predict, f, *pan) for f in frames for pan in PANS],
        0.3,
    )
    leaps = (known_motion.leap_errors(predict, one, frames[n - 1]) for n, one in enumerate(frames))
    whole, inner = zip(*leaps, strict=True)
    yield under("a 150 px square that moves 150 px and grows", whole, 5)
    yield under("that square without its rim of 15 px", inner, 5)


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


def costs(predict: Predictor, baseline: Predictor, pair: Sample) -> Iterator[Row]:
    for size, rounds in (((480, 640), 15), (SIZES[-1], 3)):
        frames = enlarged(pair, size)
        jobs = {
            name: partial(one, *frames)
            for name, one in (("ours", predict), ("old", baseline), ("dis", dis_flow))
        }
        ours, old, dis = median_seconds(jobs, rounds, CPU).values()
        rivals = f"{BASELINE} {old:.2f} s ({old / ours:.2f}x, target 3x), DIS {dis:.3f} s"
        yield f"{size[1]}x{size[0]}: {ours:.2f} s, {rivals}", old >= 3 * ours
    peak = peak_bytes(partial(predict, *enlarged(pair, (2160, 3840))), CPU)
    yield f"3840x2160: memory grows by {peak / 1e9:.2f} GB (target 2)", peak < 2e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--checkpoint", default=DEFAULT_WEIGHTS)
    options = parser.parse_args()
    predict, baseline = (load_model(name).predict for name in (options.checkpoint, BASELINE))
    sets, missed = {}, False
    for name, folder in FOLDERS.items():
        pairs = open_dataset(DataConfig(name, f"{options.folder}/{folder}", "all"), "val").pairs
        sets[name] = [pairs[index] for index in range(min(len(pairs), 20))]
    for rows in (
        on_real_pairs(predict, baseline, sets),
        on_known_motion(predict, sets),
        frame_sizes(predict, sets["middlebury"]),
        costs(predict, baseline, sets["middlebury"][0]),
    ):
        for text, is_met in rows:
            print(text + ("" if is_met else "  MISSED"), flush=True)
            missed |= not is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
