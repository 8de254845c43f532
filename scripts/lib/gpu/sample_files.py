"""Generated scenes as files, for the steps that read from disk."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from flowtrain import write_flow
from flowtrain.data.generator.synthetic import GeneratedPairs
from lib.gpu.bench import Bench

_SCENES = 8


def chairs_recipe(bench: Bench) -> list[str]:
    """The overrides for `experiment=chairs` on files in FlyingChairs' layout and size."""
    root = bench.shared / "chairs"
    if not root.exists():
        scratch = Path(tempfile.mkdtemp(dir=bench.folder))
        _write_chairs(scratch, *bench.pick(((384, 512), 200), rehearsal=((96, 112), 6)))
        with suppress(OSError):  # another step was quicker
            scratch.rename(root)
    small = [
        "model=pwcnet_small",
        "loss=epe",
        "augment.crop=[80,112]",
        "model.features=4",
        "train.batch_size=1",
    ]
    return ["experiment=chairs", f"data.root={root}", *bench.pick([], rehearsal=small)]


def _write_chairs(root: Path, size: tuple[int, int], count: int) -> None:
    (root / "data").mkdir()
    for number in range(count):
        name = root / "data" / f"{number + 1:05d}"
        if number >= _SCENES:  # drawing a scene takes much longer than copying its files
            for end in ("img1.ppm", "img2.ppm", "flow.flo"):
                shutil.copy(root / "data" / f"{number % _SCENES + 1:05d}_{end}", f"{name}_{end}")
            continue
        pair = GeneratedPairs(size, 24, _SCENES)[number]
        cv2.imwrite(f"{name}_img1.ppm", pair.first[..., ::-1])
        cv2.imwrite(f"{name}_img2.ppm", pair.second[..., ::-1])
        write_flow(f"{name}_flow.flo", pair.flow)
    (root / "FlyingChairs_train_val.txt").write_text("2\n2\n" + "1\n" * (count - 2))


def write_pan(path: Path, size: tuple[int, int], frames: int) -> None:
    """A video in which a texture moves left by two pixels a frame."""
    height, width = size
    noise = np.random.default_rng(0).integers(256, size=(height // 8, (width + 2 * frames) // 8 + 1, 3))
    scene = cv2.resize(noise.astype(np.uint8), None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (width, height))
    for number in range(frames):
        video.write(np.ascontiguousarray(scene[:, 2 * number : 2 * number + width]))
    video.release()
