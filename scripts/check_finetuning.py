"""Does the fine-tuning command improve the shipped weights on pairs that it never saw, and forget little?

Each of a few real pairs is cut in two: the left 60% is trained on, and the right 40% is held out.
DIR holds Sintel, KITTI2012, KITTI2015 and Middlebury. Each run takes a few minutes.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from flowtrain import load_model, write_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.io.images import write_png
from flowtrain.evaluation.runner import score
from flowtrain.models.loading import DEFAULT_WEIGHTS

SETS = {"Sintel": {"sintel_final": "Sintel"}, "KITTI": {"kitti2012": "KITTI2012", "kitti2015": "KITTI2015"}}
PAIRS, TRAINED_FRACTION = 3, 0.6
LEAST_GAIN, MOST_FORGOTTEN, MOST_SECONDS = 0.05, 0.2, 600


def cut(sources: dict[str, str], datasets: Path, root: Path) -> None:
    opened = (
        open_dataset(DataConfig(name, str(datasets / folder)), "val") for name, folder in sources.items()
    )
    pairs = (dataset.pairs[index] for dataset in opened for index in range(len(dataset.pairs)))
    for number, pair in enumerate(itertools.islice(pairs, PAIRS)):
        edge = int(TRAINED_FRACTION * pair.valid.shape[1])
        for split, part in (("train", np.s_[:, :edge]), ("val", np.s_[:, edge:])):
            for frame, name in ((pair.first, "img1"), (pair.second, "img2")):
                write_png(root / split / f"{number}_{name}.png", frame[part])
            write_flow(root / split / f"{number}_flow.flo", pair.flow[part], pair.valid[part])


def epe(checkpoint: str | Path, name: str, root: Path) -> float:
    dataset = open_dataset(DataConfig(name, str(root)), "val")
    return score(load_model(checkpoint).predict, dataset).metrics["epe"] or 0.0


def check(weights: str, name: str, datasets: Path, seeds: list[int], scratch: Path) -> bool:
    root, middlebury = scratch / name, datasets / "Middlebury"
    cut(SETS[name], datasets, root)
    start, elsewhere = epe(weights, "folder", root), epe(weights, "middlebury", middlebury)
    print(f"{name}, start: held out {start:.3f}, Middlebury {elsewhere:.3f}", flush=True)
    ends, is_met = [], True
    for seed in seeds:
        run, started = scratch / f"{name}-{seed}", time.monotonic()
        keys = [f"checkpoint={weights}", "data=folder", f"data.root={root}", f"seed={seed}", f"run_dir={run}"]
        subprocess.run([sys.executable, "-m", "flowtrain", "train", *keys], check=True, capture_output=True)
        seconds = time.monotonic() - started
        ends.append(epe(run, "folder", root))
        after = epe(run, "middlebury", middlebury)
        print(
            f"{name}, seed {seed}: held out {ends[-1]:.3f}, Middlebury {after:.3f}, {seconds:.0f} s",
            flush=True,
        )
        is_met &= ends[-1] < start and after <= (1 + MOST_FORGOTTEN) * elsewhere and seconds <= MOST_SECONDS
    gain = 1 - statistics.fmean(ends) / start
    print(f"{name}: {gain:.1%} better on average", flush=True)
    return is_met and gain >= LEAST_GAIN


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("datasets", type=Path, metavar="DIR")
    parser.add_argument("--checkpoint", default=DEFAULT_WEIGHTS)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [
            check(options.checkpoint, name, options.datasets, options.seeds, Path(scratch))
            for name in options.sets
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
