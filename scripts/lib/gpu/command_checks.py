"""The README's commands, as real processes."""

import json
import math
import signal
from pathlib import Path

import numpy as np
import torch

from flowtrain import read_flow
from lib.gpu.bench import Bench, Skipped
from lib.gpu.sample_files import chairs_recipe, write_pan
from lib.training_jobs import Job, checkpoint_of, differences, on_loopback, records_of, run_to_the_end

_TINY_DATA = ["data=synthetic", "augment.crop=[48,48]", "train.batch_size=2"]
_TINY_DATA += ["data.generator.val_size=[48,64]", "data.generator.val_pairs=2"]
_TINY = ["model=pwcnet_small", "loss=epe", *_TINY_DATA]
_OWN_PARTS = {
    "net.yaml": "_target_: mine.Net",
    "l1.yaml": "_target_: mine.l1",
    "sgd.yaml": "{_target_: torch.optim.SGD, lr: 0.01, momentum: 0.9}",
    "mine.py": """
from torch import nn
import flowtrain

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8))
        self.match, self.decode = flowtrain.Correlation(2), nn.Conv2d(25, 2, 1)

    def forward(self, first, second):
        return self.decode(self.match(self.encode(first), self.encode(second)))

def l1(flows, batch):
    return (flows[-1] - batch.flow).abs().mean()
""",
}


def from_the_readme(bench: Bench) -> None:
    """The default run, shortened and with every profiler; then `evaluate` of it, and `predict`."""
    steps = bench.pick(500, rehearsal=4)
    recipe = [*bench.pick([], rehearsal=_TINY), f"train.steps={steps}", f"train.steps_per_epoch={steps // 2}"]
    output = bench.flowtrain("train", *recipe, "profile=all", "run_dir=run")
    assert f"correlation backend: {bench.device.type}" in output
    last = records_of(Path("run"))[-1]
    assert (last["step"], last["skipped_steps"]) == (steps, 0), last
    bench.figures["validation"] = scores = {key: last["validation"][key] for key in ("epe", "zero_flow_epe")}
    assert scores["epe"] < bench.pick(0.6, rehearsal=math.inf) * scores["zero_flow_epe"], "it learned nothing"
    profiles = {path.stem: path.read_text() for path in Path("run/profile").glob("*.txt")}
    assert profiles.keys() == {"torch", "python", "memory", "nvtx", "gpu"}
    assert "correlation backward" in profiles["torch"]
    assert bench.is_rehearsal or not any(
        "unavailable" in profiles[name] for name in ("torch", "nvtx", "memory")
    )

    data = [*chairs_recipe(bench)[1:2], "data=chairs"]
    bench.flowtrain("evaluate", "checkpoint=run/checkpoints/last.pt", *data, "output=scores.json")
    assert "epe" in json.dumps(json.loads(Path("scores.json").read_text()))

    write_pan(Path("clip.mp4"), bench.pick((360, 640), rehearsal=(64, 96)), 3)
    bench.flowtrain("predict", "clip.mp4")
    _require_the_pan("predicted/000001.flo")
    assert Path("predicted/clip_colour.mp4").stat().st_size


def adapt_to_a_video(bench: Bench) -> None:
    """The shipped weights already follow a pan, and must still do so after some steps with no labels."""
    write_pan(Path("clip.mp4"), bench.pick((360, 640), rehearsal=(64, 96)), 4)
    recipe = bench.pick(["train.steps=20"], rehearsal=["train.steps=1", "augment.crop=[48,48]"])
    bench.flowtrain(
        "train", "experiment=unlabelled", "data=frames", "data.root=clip.mp4", *recipe, "run_dir=run"
    )
    assert records_of(Path("run"))[-1]["skipped_steps"] == 0
    bench.flowtrain("predict", "clip.mp4", "checkpoint=run/checkpoints/last.pt", "occlusion=true")
    _require_the_pan("predicted/000001.flo")


def _require_the_pan(path: str) -> None:
    motion = np.median(read_flow(path)[0], (0, 1))
    assert np.abs(motion - (-2, 0)).max() < 0.2, f"a pan of (-2, 0) px was found to be {motion}"


def with_own_parts(bench: Bench) -> None:
    """A user's network, loss and optimizer must train as they do on a CPU."""
    for name, text in _OWN_PARTS.items():
        Path(name).write_text(text)
    recipe = [*_TINY_DATA, "model=net.yaml", "loss=l1.yaml", "optimizer=sgd.yaml", "train.steps=6"]
    with Job([*recipe, "device=cpu", "run_dir=cpu"]) as on_cpu:
        bench.flowtrain("train", *recipe, "speed.tf32=false", "run_dir=run")
        on_cpu.finish()
    ours, theirs = (records_of(Path(name))[-1] for name in ("run", "cpu"))
    for part, key in (("train", "loss"), ("validation", "epe")):
        bench.figures[f"gap in {part} {key}"] = gap = abs(ours[part][key] / theirs[part][key] - 1)
        assert gap < 1e-3, f"the {part} {key} is {gap:.1e} from the CPU's"


def kill_and_resume(bench: Bench) -> None:
    """With speed.deterministic, a killed run must end with the same bits as one that was left alone."""
    recipe = [*chairs_recipe(bench), f"device={bench.device.type}", "speed.deterministic=true"]
    steps = bench.pick(45, rehearsal=9)
    recipe += [f"train.steps={steps}", f"train.steps_per_epoch={steps // 3}", "train.workers=2"]
    with Job([*recipe, "run_dir=whole"]) as whole, Job([*recipe, "run_dir=killed"]) as killed:
        killed.wait_until(lambda: records_of(Path("killed")))
        killed.signal_all(signal.SIGKILL)
        killed.process.wait()
        bench.figures["resumed_at_step"] = step = checkpoint_of(Path("killed"))["step"]
        assert step < steps, "the run ended before it was killed"
        run_to_the_end(["resume=killed"])
        whole.finish()
    found = differences(Path("killed"), Path("whole"), killed_at_random=True)
    assert not found, f"the resumed run differs in {found}"


def under_torchrun(bench: Bench) -> None:
    """Two ranks against one process. A rehearsal has gloo in place of NCCL."""
    if not bench.is_rehearsal and torch.cuda.device_count() < 2:
        raise Skipped("it needs two GPUs")
    recipe = [*_TINY, f"device={bench.device.type}", "speed.tf32=false", "train.steps=4"]
    with Job([*recipe, "run_dir=one"]) as alone:
        run_to_the_end([*recipe, "run_dir=two"], on_loopback(1, 2))
        alone.finish()
    one, two = (records_of(Path(name))[-1] for name in ("one", "two"))
    assert len(two["ranks"]) == 2
    bench.figures["loss_gap"] = gap = abs(two["train"]["loss"] / one["train"]["loss"] - 1)
    assert gap < 1e-3, f"two ranks change the loss by {gap:.1e}"
