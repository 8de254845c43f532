"""The speed of a whole step, of an epoch and of `predict`, and whether the phase clock tells it truly."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch

from flowtrain import PWCNet
from flowtrain.cli.main import main
from flowtrain.data.io.sequences import Video
from flowtrain.models.loading import DEFAULT_WEIGHTS, load_model
from flowtrain.models.sequence import SequencePredictor
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.timelines import HostTimeline, timeline_for
from flowtrain.training.speed import SpeedConfig
from lib.gpu.bench import Bench
from lib.gpu.network_checks import GRAPHED, SMALL, STRICT
from lib.gpu.sample_files import chairs_recipe, write_pan
from lib.plain_pwcnet import PlainPWCNet
from lib.step_measures import Steps, both_passes, median_seconds, peak_bytes
from lib.training_jobs import Job, records_of


def beside_the_plain_network(bench: Bench) -> None:
    """Which runs as torch would by default, so with TF32 too, and with cuDNN's autotuning."""
    batch, crop, count = bench.pick((8, [384, 448], 10), rehearsal=(1, [64, 64], 1))
    speeds = {
        "defaults": SpeedConfig(),
        "cuda_graph=true": SpeedConfig(cuda_graph=True),
        "autotune=true": SpeedConfig(autotune=True),
        "deterministic=true": SpeedConfig(deterministic=True),
        "precision=bfloat16": SpeedConfig(precision="bfloat16"),
    }
    variants = {
        name: Steps(speeds[name], bench.device, batch, crop)
        for name in bench.pick(speeds, rehearsal=["defaults"])
    }
    plains = {"plain": STRICT} | bench.pick({"plain, as CUDA graphs": GRAPHED}, rehearsal={})
    for name, speed in plains.items():
        plain = variants[name] = Steps(replace(speed, tf32=True, autotune=True), bench.device, batch, crop)
        assert isinstance(plain.step.model, PWCNet)
        plain.step.forward = PlainPWCNet(plain.step.model)
    jobs = {name: partial(steps, count) for name, steps in variants.items()}
    seconds = median_seconds(jobs, bench.pick(3, rehearsal=1), bench.device, bench.pick(1, rehearsal=0))
    for name, steps in variants.items():
        assert steps()[0].gradient_norm.isfinite(), f"{name}: the step is skipped, so its time means nothing"
    bench.figures["step_ms"] = {name: 1e3 * one / count for name, one in seconds.items()}
    bench.aim("times as fast as the plain network", seconds["plain"] / seconds["defaults"], least=3)

    network = PWCNet().to(bench.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    frames = torch.rand(2, batch, 3, *crop, device=bench.device)
    bench.figures["peak_megabytes_of_both_passes"] = {
        name: peak_bytes(partial(both_passes, one, frames), bench.device) / 1e6
        for name, one in (("flowtrain", network), ("plain", PlainPWCNet(network)))
    }


def epoch_from_files(bench: Bench) -> None:
    """The second epoch of the real command, watched from outside through NVML."""
    steps = bench.pick(400, rehearsal=2)
    recipe = [*chairs_recipe(bench), f"train.steps={3 * steps}", f"train.steps_per_epoch={steps}"]
    run, busy = Path("run"), []
    with Job([*recipe, f"device={bench.device.type}", "run_dir=run"]) as job:
        job.wait_until(lambda: records_of(run))
        while len(records_of(run)) < 2:
            assert job.process.poll() is None, job.output()
            busy.append(0 if bench.is_rehearsal else torch.cuda.utilization(0))
            time.sleep(0.05)
    record = records_of(run)[1]
    bench.figures |= {
        key: record[key] for key in ("steps", "wall_seconds", "pairs_per_second", "phase_seconds")
    }
    bench.aim("percent of the epoch in which the GPU is busy", statistics.fmean(busy or [0]), least=90)


def phase_clock(bench: Bench) -> None:
    """Against the host's clock, in other steps that wait for the GPU at each phase's start and end."""
    batch, crop, model, count = bench.pick((8, [384, 448], None, 30), rehearsal=(1, [32, 32], SMALL, 1))
    steps = Steps(SpeedConfig(), bench.device, batch, crop, model)
    steps(3)
    torch.cuda.synchronize()
    started, clock = time.perf_counter(), PhaseClock(timeline_for(bench.device))
    steps(count, clock)
    by_clock, whole = clock.take_times().phase_seconds, time.perf_counter() - started
    steps(count, waiting := _WaitingClock())
    for phase in ("forward", "backward", "optimizer"):
        ours, theirs = (1e3 * seconds[phase] / count for seconds in (by_clock, waiting.seconds))
        bench.figures[f"{phase}_ms"] = {"phase clock": ours, "waiting host": theirs}
        # The waiting host also counts its own time until the phase's first launch.
        bench.aim(
            f"gap in {phase}, as a share of the step", abs(ours - theirs) / (1e3 * whole / count), most=0.05
        )
    bench.aim("gap in the whole", abs(sum(by_clock.values()) / whole - 1), most=0.01)


class _WaitingClock(PhaseClock):
    def __init__(self) -> None:
        super().__init__(HostTimeline())
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        torch.cuda.synchronize()
        started = time.perf_counter()
        yield
        torch.cuda.synchronize()
        self.seconds[name] += time.perf_counter() - started


def predict_a_video(bench: Bench) -> None:
    """The whole command at 1080p, with flow files and a colour video, beside the network alone."""
    size, pairs = bench.pick(((1080, 1920), 30), rehearsal=((32, 32), 1))
    write_pan(clip := Path("clip.mp4"), size, pairs + 1)
    frames, predict = list(Video(clip).frames()), SequencePredictor(load_model(DEFAULT_WEIGHTS, bench.device))

    def network() -> None:
        for first, second in pairwise(frames):
            predict(first, second)

    def command() -> None:
        assert main(["predict", str(clip), f"device={bench.device.type}", "overwrite=true"]) == 0

    predict(*frames[:2])
    seconds = median_seconds({"network alone": network, "command": command}, 1, bench.device, warm=0)
    bench.figures["ms_a_pair"] = {name: 1e3 * one / pairs for name, one in seconds.items()}
