"""Do the networks and the training step give on this GPU what they give on a CPU, whatever the switches?"""

import multiprocessing
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from flowtrain import load_model
from flowtrain.data.generator.synthetic import GeneratedPairs
from flowtrain.models.base import FlowNetwork, ModelConfig
from flowtrain.models.building import build_model
from flowtrain.models.far.network import FarConfig
from flowtrain.models.loading import SHIPPED
from flowtrain.models.pwcnet import PWCNetConfig
from flowtrain.models.recurrent import RecurrentConfig
from flowtrain.models.small import SmallConfig
from flowtrain.training.distributed.ranks import Ranks
from flowtrain.training.distributed.replicas import Replicas
from flowtrain.training.speed import SpeedConfig
from lib.gpu.bench import Bench, Skipped
from lib.step_measures import Steps

STRICT = SpeedConfig(
    tf32=False,
    autotune=False,
    channels_last=False,
    overlap_copies=False,
    fused_optimizer=False,
    cuda_graph=False,
)
GRAPHED = replace(STRICT, fused_optimizer=True, cuda_graph=True)
PWCNET, RECURRENT, SMALL = PWCNetConfig(normalize_features=True), RecurrentConfig(), SmallConfig()
FAR = FarConfig()
_NORM_TOLERANCE = 0.25  # for the gradients and the update, whose faults hardly show in the first losses


def against_the_cpu(bench: Bench) -> None:
    """Which computes in float64, with the slice loop for a correlation."""
    size = bench.pick((128, 192), rehearsal=(64, 64))
    pair = GeneratedPairs(size, 8, 1)[0]
    frames = torch.stack(
        [torch.from_numpy(one).permute(2, 0, 1)[None] / 255 for one in (pair.first, pair.second)]
    )
    # The limits are on the flow's and the gradient's relative error.
    settings = {
        "float32": (replace(STRICT, channels_last=True), 1e-4, 1e-2),
        "deterministic": (replace(STRICT, deterministic=True), 1e-4, 1e-2),
        "defaults": (SpeedConfig(), 1e-2, 1e-1),
    }
    faults = []
    for config in (PWCNET, RECURRENT, SMALL, FAR):
        network = build_model(config)
        assert isinstance(network, FlowNetwork)
        for bias in (weight for weight in network.parameters() if weight.dim() == 1):
            bias.data += 0.02 * torch.randn_like(
                bias
            )  # or flat areas would lie right on the activations' kink
        exact = deepcopy(network).double()
        exact.backend = "reference"
        expected = _flow_and_gradient(exact, frames.double())
        for name, (speed, *limits) in settings.items():
            network.to(bench.device, memory_format=speed.layout(bench.device))  # type: ignore[call-overload]
            with speed.applied():
                actual = _flow_and_gradient(network, frames.to(bench.device))
            errors = [
                float((got - due).norm() / due.norm()) for got, due in zip(actual, expected, strict=True)
            ]
            bench.figures[f"{config.name}, {name}"] = dict(zip(("flow", "gradient"), errors, strict=True))
            if not all(error <= limit for error, limit in zip(errors, limits, strict=True)):
                faults.append(f"{config.name}, {name}: {errors}")
    assert not faults, f"flow or gradient differ from the CPU's: {'; '.join(faults)}"

    for name in SHIPPED:
        on_cpu = load_model(name, backend="reference").double().predict(pair.first, pair.second)
        gaps = torch.from_numpy(load_model(name, bench.device).predict(pair.first, pair.second) - on_cpu)
        bench.figures[f"{name}, mean gap in pixels"] = gap = float(gaps.norm(dim=2).mean())
        assert gap < 0.02, f"the flow of {name} is {gap:.3f} px from the CPU's"


def _flow_and_gradient(network: nn.Module, frames: Tensor) -> list[Tensor]:
    flows = network(*frames)
    loss = torch.stack([(flow - 1).square().mean() for flow in flows]).sum()
    gradients = torch.autograd.grad(loss, list(network.parameters()))
    return [torch.cat([one.detach().flatten() for one in part]).cpu().double() for part in (flows, gradients)]


def switches(models: tuple[ModelConfig, ...], rehearsed: ModelConfig, bench: Bench) -> None:
    """A few steps with each switch, against none. Nothing is read until the last."""
    variants = {
        "cuda_graph": (GRAPHED, 1e-3),
        "cuda_graph, not fused": (replace(STRICT, cuda_graph=True), 1e-3),
        "recompute_activations": (replace(GRAPHED, recompute_activations=True), 1e-3),
        "deterministic": (replace(GRAPHED, deterministic=True), 1e-3),
        "defaults": (SpeedConfig(), 1e-2),
        "defaults and cuda_graph": (SpeedConfig(cuda_graph=True), 1e-2),
        "autotune": (SpeedConfig(autotune=True), 1e-2),
        "bfloat16": (SpeedConfig(precision="bfloat16"), 5e-2),
        "float16": (SpeedConfig(precision="float16"), 5e-2),
        "float16 and cuda_graph": (SpeedConfig(precision="float16", cuda_graph=True), 5e-2),
    }
    names = bench.pick(list(variants), rehearsal=["deterministic", "bfloat16"])
    for model in bench.pick(models, rehearsal=(rehearsed,)):
        expected = _trained(_steps(bench, STRICT, model))
        for name in names:
            speed, tolerance = variants[name]
            _check_alike(
                bench, f"{model.name}, {name}", _trained(_steps(bench, speed, model)), expected, tolerance
            )
        twice = [_trained(_steps(bench, SpeedConfig(deterministic=True), model)) for _ in range(2)]
        assert torch.equal(*twice), f"{model.name} does not repeat itself with speed.deterministic"

        for speed in (SpeedConfig(), SpeedConfig(cuda_graph=True)):
            steps = _steps(bench, speed, model)
            steps(2)
            torch.cuda.set_sync_debug_mode("error")  # the step must never wait for the GPU
            steps(1)
            torch.cuda.set_sync_debug_mode("default")


def graphs_on_trial(bench: Bench) -> None:
    """Our own step is replayed. One that a replay would get wrong is not, and trains the same."""
    edits: dict[str, Callable[[Tensor], object]] = {"nothing": id, "draws a number": lambda _: torch.rand(())}
    if not bench.is_rehearsal:  # only a GPU tells of a wait
        edits["reads a value"] = Tensor.item
    results = {}
    for name, edit in edits.items():
        steps, calls = _steps(bench, GRAPHED, bench.pick(RECURRENT, rehearsal=SMALL)), list[object]()
        steps.step.loss = partial(_edited_loss, steps.step.loss, edit, calls)
        results[name] = _trained(steps)
        assert len(calls) == (2 if name == "nothing" else 4), f"{name}: {len(calls)} of 4 steps ran as Python"
        _check_alike(bench, name, results[name], results["nothing"], 1e-2)


def _edited_loss(loss: Any, edit: Callable[[Tensor], object], calls: list[object], *arguments: Any) -> Tensor:
    calls.append(edit(result := loss(*arguments)))
    return result


def compiled(bench: Bench) -> None:
    if bench.is_rehearsal:
        raise Skipped("compiling for a CPU would take minutes, and show nothing of a GPU")
    actual, expected = (_trained(_steps(bench, replace(GRAPHED, compile=on), SMALL)) for on in (True, False))
    _check_alike(bench, SMALL.name, actual, expected, 1e-3)


def graphs_on_two_ranks(bench: Bench) -> None:
    """Both on this GPU through gloo, and then one through NCCL, which refuses to share a GPU."""
    groups = {"gloo": 2} | bench.pick({"nccl": 1}, rehearsal={})
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=_train_as_a_rank, args=(bench, backend, rank, count))
        for backend, count in groups.items()
        for rank in range(count)
    ]
    for process in ranks:
        process.start()
    expected = _trained(_steps(bench, STRICT, bench.pick(PWCNET, rehearsal=SMALL)))
    for process in ranks:
        process.join()
        assert process.exitcode == 0, "a rank failed"
    for backend, count in groups.items():
        first, *others = (torch.load(f"{backend}-{rank}.pt") for rank in range(count))
        assert all(torch.equal(first, other) for other in others), "the ranks have drifted apart"
        _check_alike(bench, f"{count} through {backend}", first, expected, 1e-3)


def _train_as_a_rank(bench: Bench, backend: str, rank: int, count: int) -> None:
    dist.init_process_group(backend, Path(backend).absolute().as_uri(), rank=rank, world_size=count)
    with nullcontext() if bench.is_rehearsal else torch.cuda.device(bench.device):
        steps = _steps(bench, GRAPHED, bench.pick(PWCNET, rehearsal=SMALL))
        steps.batches = [raw.split(len(raw.first) // count)[rank] for raw in steps.batches]
        ranks = Ranks(rank, count, count, dist.new_group(backend="gloo"))
        steps.step.replicas = Replicas(steps.step.weights, steps.step.buffers, 2, ranks)
        torch.save(_trained(steps), f"{backend}-{rank}.pt")
    dist.destroy_process_group()


def _steps(bench: Bench, speed: SpeedConfig, model: ModelConfig) -> Steps:
    return Steps(speed, bench.device, 2, bench.pick([128, 192], rehearsal=[32, 32]), model)


def _trained(steps: Steps, count: int = 4) -> Tensor:
    """Three rows: the steps' losses, their gradients' norms, and how far the weights have moved in all."""
    scaler = steps.step.scaler
    scaler.load_state_dict(scaler.state_dict() | {"scale": 256.0})  # its first scale would skip these steps

    def weights() -> Tensor:
        return torch.cat([one.detach().flatten() for one in steps.step.model.parameters()])

    before, taken = weights(), steps(count)
    moved = (weights() - before).norm()
    return torch.stack([torch.stack([one.loss, one.gradient_norm, moved]) for one in taken], 1).cpu()


def _check_alike(bench: Bench, name: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    gaps = (actual / expected - 1).abs()
    loss, rest = float(gaps[0].max()), float(gaps[1:].max())
    bench.figures[name] = {"loss": loss, "gradient_and_update": rest}
    assert loss <= tolerance and rest <= _NORM_TOLERANCE, f"{name} changes the results by {loss}, {rest}"
