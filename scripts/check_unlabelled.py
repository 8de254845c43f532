"""Does experiment=unlabelled lower the error on the footage that it adapts to?

Training sees only frames. `evaluate` then scores the weights against the ground truth: of the same frames for
KITTI and Sintel, and of the 20 frames after those for a generated clip. DIR holds KITTI2012, KITTI2015 and
Sintel, of which the first few pairs are used. Each run takes several minutes.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lib.particles import particle_clip

from flowtrain import write_flow
from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset
from flowtrain.data.io.images import write_png

REAL = {"kitti": {"kitti2012": "KITTI2012", "kitti2015": "KITTI2015"}, "sintel": {"sintel_final": "Sintel"}}
SPEEDS = {"slow_vortex": 9.0, "fast_vortex": 18.0}
PAIRS, FRAMES, HELD_OUT_FRAMES = 3, 200, 20


def write_real(name: str, datasets: Path, root: Path) -> None:
    """The frames go to root/frames, and each set's labelled pairs to a folder of its own in root/scored."""
    for kind, folder in REAL[name].items():
        pairs = open_dataset(DataConfig(kind, str(datasets / folder), "all"), "val").pairs
        for number, pair in enumerate(pairs[index] for index in range(min(PAIRS, len(pairs)))):
            for place, (frame, role) in enumerate(((pair.first, "img1"), (pair.second, "img2"))):
                write_png(root / "frames" / f"{kind}_{number}" / f"{place}.png", frame)
                write_png(root / "scored" / kind / f"{number}_{role}.png", frame)
            write_flow(root / "scored" / kind / f"{number}_flow.flo", pair.flow, pair.valid)


def write_vortex(name: str, root: Path) -> None:
    for number, (frame, flow) in enumerate(particle_clip(FRAMES, SPEEDS[name])):
        folder = root if number < FRAMES - HELD_OUT_FRAMES else root / "scored" / name
        write_png(folder / "frames" / f"{number:04d}.png", frame)
        if folder != root and number < FRAMES - 1:
            write_flow(folder / "flow" / f"{number:04d}.flo", flow)


def flowtrain(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "flowtrain", *map(str, arguments)], check=True, capture_output=True)


def epe(checkpoint: object, pairs: Path, report: Path) -> float:
    flowtrain("evaluate", f"checkpoint={checkpoint}", "data=folder", f"data.root={pairs}", f"output={report}")
    return float(json.loads(report.read_text())["metrics"]["epe"])


def check(weights: str, root: Path, run: Path, keys: list[str]) -> None:
    data, started = ("data=frames", f"data.root={root / 'frames'}"), time.monotonic()
    flowtrain("train", "experiment=unlabelled", f"checkpoint={weights}", *data, f"run_dir={run}", *keys)
    print(f"{root.name}, from {weights}: {time.monotonic() - started:.0f} s")
    for pairs in sorted((root / "scored").iterdir()):
        checkpoints = weights, run / "checkpoints" / "best.pt", run / "checkpoints" / "last.pt"
        start, best, last = (epe(one, pairs, run / "scores.json") for one in checkpoints)
        print(
            f"  {pairs.name}: EPE {start:.3f} at the start, "
            f"{best:.3f} with best.pt ({best / start - 1:+.0%}), "
            f"{last:.3f} with last.pt ({last / start - 1:+.0%})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("datasets", type=Path, metavar="DIR")
    parser.add_argument("--checkpoints", nargs="+", default=["pwcnet-small", "flowtrain-base"])
    parser.add_argument("--sets", nargs="+", choices=[*REAL, *SPEEDS], default=[*REAL, *SPEEDS])
    parser.add_argument(
        "--keys", nargs="+", default=[], metavar="KEY=VALUE", help="for train, such as seed=1"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="a new folder for the frames and the runs"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        for name, (number, weights) in itertools.product(options.sets, enumerate(options.checkpoints)):
            if number == 0 and name in REAL:
                write_real(name, options.datasets, folder / name)
            elif number == 0:
                write_vortex(name, folder / name)
            check(weights, folder / name, folder / name / f"run_{number}", options.keys)


if __name__ == "__main__":
    main()
