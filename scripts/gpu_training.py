"""The steps of check_gpu.py that run the whole training step."""

from dataclasses import replace
from functools import partial

import torch
from plain_pwcnet import PlainPWCNet
from step_measures import Steps, both_passes, median_seconds, peak_bytes

from flowtrain import PWCNet
from flowtrain.training.speed import SpeedConfig

GPU = torch.device("cuda", 0)
BATCH, CROP, TARGET = 8, [384, 448], 3
STRICT = SpeedConfig(
    tf32=False, autotune=False, channels_last=False, overlap_copies=False, fused_optimizer=False
)


def switches() -> None:
    """Six steps with each switch alone, against none. The figures are read only after the last."""
    fused = replace(STRICT, fused_optimizer=True)
    variants = {
        "fused_optimizer": (fused, 1e-3),
        "channels_last": (replace(STRICT, channels_last=True), 1e-3),
        "overlap_copies": (replace(STRICT, overlap_copies=True), 1e-3),
        "recompute_activations": (replace(STRICT, recompute_activations=True), 1e-3),
        "cuda_graph": (replace(fused, cuda_graph=True), 1e-3),
        "the defaults": (SpeedConfig(), 1e-2),
        "bfloat16": (SpeedConfig(precision="bfloat16"), 5e-2),
        "float16 in a graph": (SpeedConfig(precision="float16", cuda_graph=True), 5e-2),
    }

    def losses(speed: SpeedConfig) -> torch.Tensor:
        steps = Steps(speed, GPU, 2, [128, 192])
        if steps.trainer.scaler:
            steps.trainer.scaler.scale.fill_(256)  # at the first scale, steps would be skipped
        return torch.stack([figures.loss for figures in steps(6)]).cpu()

    expected = losses(STRICT)
    for name, (speed, tolerance) in variants.items():
        torch.testing.assert_close(losses(speed), expected, rtol=tolerance, atol=0)
        print(f"{name}: the losses match within {tolerance}")
    steps = Steps(SpeedConfig(), GPU, 2, [128, 192])
    steps(2)
    torch.cuda.set_sync_debug_mode("error")
    steps(2)
    print("the default step never waits for the GPU")


def memory() -> None:
    network = PWCNet().to(GPU)
    pair = network, PlainPWCNet(network)
    frames = torch.rand(2, BATCH, 3, *CROP, device=GPU)
    peaks = [peak_bytes(partial(both_passes, one, frames), GPU) / 1e6 for one in pair]
    print(f"peak of both passes: {peaks[0]:.0f} MB, plain {peaks[1]:.0f} MB")
    frames = torch.rand(2, 1, 3, 1088, 1920, device=GPU)
    with torch.no_grad():
        peaks = [peak_bytes(partial(one.eval(), *frames), GPU) / 1e6 for one in pair]
    print(f"peak of inference at 1080p: {peaks[0]:.0f} MB, plain {peaks[1]:.0f} MB")


def step_times() -> None:
    """Each beside the plain network in float32, as torch runs it by default, which is with TF32."""
    plain = Steps(replace(STRICT, tf32=True, autotune=True), GPU, BATCH, CROP)
    vars(plain.trainer)["_network"] = PlainPWCNet(plain.trainer.model)
    narrow, best = SpeedConfig(precision="bfloat16"), 0.0
    variants = {
        "the defaults": SpeedConfig(),
        "bfloat16": narrow,
        "bfloat16, graph": replace(narrow, cuda_graph=True),
        "bfloat16, graph, compiled": replace(narrow, cuda_graph=True, compile=True),
    }
    for name, speed in variants.items():
        jobs = {"ours": partial(Steps(speed, GPU, BATCH, CROP), 10), "plain": partial(plain, 10)}
        ours, theirs = median_seconds(jobs, 3, GPU).values()
        best = max(best, theirs / ours)
        print(f"{name}: {100 * ours:.1f} ms a step, plain {100 * theirs:.1f} ms:", end=" ")
        print(f"{theirs / ours:.2f}x (target {TARGET}x)")
    assert best >= TARGET, f"the target is {TARGET}x"
