"""What several test files need."""

import json
import re
import shlex
from pathlib import Path

import av
import cv2
import numpy as np

from flowtrain import write_flow
from flowtrain.cli.configuration import compose_config
from flowtrain.data.io.bit_depth import in_eight_bits
from flowtrain.data.io.images import read_stored
from flowtrain.training.config import RunConfig

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
CHECKPOINT = FIXTURES / "run_format_1" / "checkpoints" / "last.pt"
SAMPLE_FOLDERS = {
    "chairs": "FlyingChairs_release",
    "sintel_clean": "Sintel",
    "sintel_final": "Sintel",
    "kitti2012": "KITTI2012",
    "kitti2015": "KITTI2015",
    "middlebury": "Middlebury",
}
# A run of a second or so.
TINY = [
    f"config={FIXTURES / 'tiny.yaml'}",
    "device=cpu",
    "augment.crop=[48,48]",
    "data.generator.val_size=[48,64]",
    "data.generator.val_pairs=2",
    "train.batch_size=2",
    "train.steps=6",
    "train.steps_per_epoch=3",
]
TINY_WITHOUT_MODEL = ["data=synthetic", *TINY[1:]]
NINE_STEPS = [*TINY, "train.steps=9", "train.log_every=2", "augment=full"]


def run_config(*overrides):
    return compose_config("train", RunConfig, [*TINY, *overrides])


def write_examples(page):
    """Write each file that a page of the manual shows into the current folder. Its first line names it."""
    text = (ROOT / "docs" / page).read_text()
    for source, name in re.findall(r"^```\w+\n(# (\S+\.(?:py|yaml))\n.*?)^```", text, re.S | re.M):
        Path(name).write_text(source)


def commands_of(page):
    """The arguments of each `flowtrain` command that a page of the manual shows."""
    lines = re.findall(
        r"^(?:\$ )?flowtrain ((?:train|evaluate) .*)", (ROOT / "docs" / page).read_text(), re.M
    )
    return [shlex.split(line) for line in lines]


def read_records(run_dir):
    return [json.loads(line) for line in (Path(run_dir) / "epochs.jsonl").read_text().splitlines()]


def pair_paths(name, number):
    """The first frame, second frame and flow of a pair in an official layout."""
    if name == "chairs":
        return [f"data/{number:05d}_{end}" for end in ("img1.ppm", "img2.ppm", "flow.flo")]
    if name in ("things", "things_val"):
        scene = f"{'TRAIN' if name == 'things' else 'TEST'}/A/{number:04d}"
        frames = [f"frames_cleanpass/{scene}/left/{n:04d}.png" for n in (9, 10)]
        return [*frames, f"optical_flow/{scene}/into_future/left/OpticalFlowIntoFuture_0009_L.pfm"]
    if name == "things_subset":
        frames = [f"train/image_clean/left/{10 * number + n:07d}.png" for n in (0, 1)]
        return [*frames, f"train/flow/left/into_future/{10 * number:07d}.flo"]
    if name == "hd1k":
        frames = [f"hd1k_input/image_2/{number:06d}_{n:04d}.png" for n in (9, 10)]
        return [*frames, f"hd1k_flow_gt/flow_occ/{number:06d}_0009.png"]
    if name == "spring":
        frames = [f"train/{number:04d}/frame_left/frame_left_{n:04d}.png" for n in (9, 10)]
        return [*frames, f"train/{number:04d}/flow_FW_left/flow_FW_left_0009.flo5"]
    if name == "autoflow":
        return [
            f"static_40k_png_1_of_4/table_0_batch_{number}/{end}"
            for end in ("im0.png", "im1.png", "forward.flo")
        ]
    if name == "folder":
        return [f"frames/s{number}/f9.png", f"frames/s{number}/f10.png", f"flow/s{number}/f9.flo"]
    if name == "middlebury":
        frames = [f"other-data/S{number}/frame{n}.png" for n in (10, 11)]
        return [*frames, f"other-gt-flow/S{number}/flow10.flo"]
    if name.startswith("sintel"):
        frames = [f"training/{name[7:]}/scene_{number}/frame_{n:04d}.png" for n in (9, 10)]
        return [*frames, f"training/flow/scene_{number}/frame_0009.flo"]
    folder = "colored_0" if name == "kitti2012" else "image_2"
    frames = [f"training/{folder}/{number:06d}_{n}.png" for n in (10, 11)]
    return [*frames, f"training/flow_occ/{number:06d}_10.png"]


def write_dataset(root, name, numbers=(1, 2, 3), size=(40, 56)):
    """Pair N has the red values N and 100 + N and the flow (N, 0), so a wrong pairing shows."""
    for number in numbers:
        first, second, flow = (root / path for path in pair_paths(name, number))
        first.parent.mkdir(parents=True, exist_ok=True)
        for path, red in ((first, number), (second, 100 + number)):
            frame = np.random.default_rng(number).integers(256, size=(*size, 3), dtype=np.uint8)
            frame[..., 2] = red
            path.write_bytes(cv2.imencode(path.suffix, frame)[1].tobytes())
        scale = 2 if name == "spring" else 1
        write_flow(flow, np.full((scale * size[0], scale * size[1], 2), (number, 0)))
    if name == "chairs":
        (root / "FlyingChairs_train_val.txt").write_text("1\n1\n2\n1\n")
    return root


def write_frame(path, frame):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), frame)[1].tobytes())
    return path


def write_video(path, frames, codec="mpeg4", options=None):
    height, width = frames[0].shape[:2]
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options, width=width, height=height)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def moving_frames(count, size=(48, 64), seed=0):
    """A texture that moves right by a pixel a frame."""
    noise = np.random.default_rng(seed).integers(256, size=(size[0] // 4 + 1, (size[1] + count) // 4 + 1, 3))
    scene = cv2.resize(noise.astype(np.uint8), None, fx=4, fy=4)
    return [scene[: size[0], count - n : count - n + size[1]].copy() for n in range(count)]


def warp_error(first, second, flow, valid):
    """The median grey difference between `first` and `second` read where the flow points."""
    height, width = valid.shape
    x, y = (
        (np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + flow)
        .astype(np.float32)
        .transpose(2, 0, 1)
    )
    inside = valid & (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    warped = cv2.remap(second.astype(np.float32), x.copy(), y.copy(), cv2.INTER_LINEAR)
    return float(np.median(np.abs(warped - first).mean(2)[inside]))


def read_frame(path):
    return in_eight_bits([read_stored(path)])[0]
