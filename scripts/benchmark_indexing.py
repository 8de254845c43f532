"""Does listing a data set grow linearly? Times trees of empty files, up to FlyingThings3D's size."""

import tempfile
import time
from pathlib import Path

from flowtrain.data.config import DataConfig
from flowtrain.data.datasets import open_dataset

SCENES = 2239  # of the training split


def add_scene(root: Path, number: int) -> None:
    frames = root / f"frames_cleanpass/TRAIN/A/{number:04d}/left"
    flows = root / f"optical_flow/TRAIN/A/{number:04d}/into_future/left"
    for folder, name in ((frames, "{:04d}.png"), (flows, "OpticalFlowIntoFuture_{:04d}_L.pfm")):
        folder.mkdir(parents=True)
        for frame in range(6, 16):
            (folder / name.format(frame)).touch()


def time_listing(root: Path) -> tuple[float, int]:
    start = time.perf_counter()
    pairs = len(open_dataset(DataConfig("things", str(root)), "train").pairs)
    return time.perf_counter() - start, pairs


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root, made, baseline = Path(scratch), 0, 0.0
        for scenes in (SCENES // 10, SCENES // 3, SCENES):
            for number in range(made, scenes):
                add_scene(root, number)
            seconds, pairs = min(time_listing(root) for _ in range(3))
            made, baseline = scenes, baseline or seconds / pairs
            print(
                f"{pairs:6} pairs: {seconds:.2f} s, {seconds / pairs / baseline:.2f}x the first's time a pair"
            )


if __name__ == "__main__":
    main()
