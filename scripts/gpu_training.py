"""The steps of check_gpu.py that run the whole training step."""

import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from plain_pwcnet import PlainPWCNet
from step_measures import EVERY_LEVEL, Steps, both_passes, median_seconds, peak_bytes

from flowtrain import PWCNet
from flowtrain.models.base import ModelConfig
from flowtrain.models.pwcnet import PWCNetConfig
from flowtrain.models.recurrent import RecurrentConfig
from flowtrain.training.config import RunConfig
from flowtrain.training.speed import SpeedConfig

GPU = torch.device("cuda", 0)
BATCH, CROP, TARGET = 8, [384, 448], 3
_STEPS = 6
_NORM_TOLERANCE = 0.25  # for the gradients and the update, whose faults hardly show in the first losses
STRICT = SpeedConfig(
    tf32=False, autotune=False, channels_last=False, overlap_copies=False, fused_optimizer=False
)


def switches() -> None:
    """Six steps of two networks with each switch alone, against none. Nothing is read until the last."""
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

    faults = []
    for model in (PWCNetConfig(normalize_features=True), RecurrentConfig(smooth_pyramid=True)):
        expected = _figures(STRICT, model)
        for name, (speed, tolerance) in variants.items():
            gaps = (_figures(speed, model) / expected - 1).abs()
            loss, rest = float(gaps[:_STEPS].max()), float(gaps[_STEPS:].max())
            print(f"{model.name}, {name}: losses off by {loss:.1e}, gradients and updates by {rest:.1e}")
            if not (loss <= tolerance and rest <= _NORM_TOLERANCE):
                faults.append(f"{model.name}, {name}")
        steps = Steps(SpeedConfig(), GPU, 2, [128, 192], model)
        steps(2)
        torch.cuda.set_sync_debug_mode("error")
        steps(2)
        torch.cuda.set_sync_debug_mode("default")
        print(f"{model.name}: the default step never waits for the GPU")
    assert not faults, f"these change the results: {'; '.join(faults)}"


def _figures(speed: SpeedConfig, model: ModelConfig) -> torch.Tensor:
    """The steps' losses, their gradients' norms, and how far the weights have moved."""
    steps = Steps(speed, GPU, 2, [128, 192], model)
    if steps.trainer.scaler:
        steps.trainer.scaler.scale.fill_(256)  # at the first scale, steps would be skipped

    def weights() -> torch.Tensor:
        return torch.cat([one.detach().flatten() for one in steps.trainer.model.parameters()])

    before, taken = weights(), steps(_STEPS)
    moved = (weights() - before).norm()
    return torch.stack([*(one.loss for one in taken), *(one.gradient_norm for one in taken), moved]).cpu()


def whole_run(device: str = "cuda") -> None:
    """The real `train`, with loader workers, validation and the GPU's clock, then a resume."""
    from flowtrain.training.run import train  # late: the other steps need no TensorBoard

    config = RunConfig(RecurrentConfig(), loss=EVERY_LEVEL, device=device)
    config.augment.crop = config.data.generator.size = [64, 64]
    config.data.generator.val_size, config.data.generator.val_pairs = [64, 96], 2
    config.train = replace(config.train, steps=3, steps_per_epoch=3, batch_size=2, workers=2)
    with TemporaryDirectory() as folder:
        train(replace(config, run_dir=folder))
        train(replace(config, resume=folder, train=replace(config.train, steps=6)))
        records = [json.loads(line) for line in (Path(folder) / "epochs.jsonl").read_text().splitlines()]
    assert [(one["step"], one["skipped_steps"]) for one in records] == [(3, 0), (6, 0)], records
    for one in records:
        print(f"step {one['step']}: validation EPE {one['validation']['epe']:.2f}, {one['phase_seconds']}")
        assert math.isclose(sum(one["phase_seconds"].values()), one["wall_seconds"], rel_tol=0.01)
        assert math.isfinite(one["validation"]["epe"])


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
        steps = Steps(speed, GPU, BATCH, CROP)
        ours, theirs = median_seconds(
            {"ours": partial(steps, 10), "plain": partial(plain, 10)}, 3, GPU
        ).values()
        assert steps()[0].gradient_norm.isfinite(), f"{name}: the step is skipped, so its time means nothing"
        best = max(best, theirs / ours)
        print(f"{name}: {100 * ours:.1f} ms a step, plain {100 * theirs:.1f} ms:", end=" ")
        print(f"{theirs / ours:.2f}x (target {TARGET}x)")
    assert best >= TARGET, f"the target is {TARGET}x"
