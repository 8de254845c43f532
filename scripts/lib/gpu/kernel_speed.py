"""The correlation's speed: on the GPU, on the host, and beside other layers."""

import math
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch

from flowtrain import correlation
from flowtrain.ops.backends import IMPLEMENTATIONS
from flowtrain.ops.cuda_tiles import Direction
from flowtrain.ops.reference import cost_volume
from flowtrain.ops.verification import Case
from lib.correlation_layers import LAYOUTS, SHAPES, Layer, both_passes, label, random_inputs, rivals
from lib.emulator import planning_with
from lib.gpu.bench import Bench, Skipped
from lib.gpu.searches import NETWORK_CASES, REHEARSAL_CASES
from lib.gpu.timers import Job, replay_seconds
from lib.step_measures import median_seconds

BATCH = 8
DIRECTIONS: tuple[Direction, ...] = ("forward", "backward")
_LAUNCHES = 60  # in a graph, so that its own start counts for little
_SMALL_SHAPES = [(4, 4, 8), (4, 2, 4)]


def beside_a_copy(bench: Bench) -> None:
    # The best of several, since a slow copy would flatter the kernels.
    bandwidth = max(
        _copy_bandwidth(size, bench.device) for size in bench.pick([2**26, 2**27], rehearsal=[64])
    )
    bench.figures["copy_bytes_per_second"] = bandwidth
    shapes, backend = bench.pick(SHAPES, rehearsal=_SMALL_SHAPES), IMPLEMENTATIONS[bench.device.type]
    for dtype in (torch.float32, torch.bfloat16):
        for layout in LAYOUTS:
            figures, floors, times = {}, [], []
            for shape in shapes:
                case = Case((1, *shape), layout=layout)
                for direction in DIRECTIONS:
                    floors.append(moved_bytes(direction, case, dtype) / bandwidth)
                    times.append(pass_seconds(backend, bench.device, direction, case, dtype))
                    figures[f"{label(shape)} {direction}"] = {
                        "us": 1e6 * times[-1],
                        "share": floors[-1] / times[-1],
                    }
            share = sum(floors[:4]) / sum(times[:4])
            bench.figures[f"{dtype} {layout}".replace("torch.", "")] = figures | {"two finest levels": share}
            if (dtype, layout) == (torch.float32, torch.contiguous_format):
                bench.aim("share of a copy's bandwidth at the two finest levels", share, least=0.7)


def _copy_bandwidth(size: int, device: torch.device) -> float:
    source, target = torch.rand(2, size, device=device)
    copies = partial(target.copy_, source), partial(torch.mul, source, 1, out=target)
    return 2 * source.nbytes / min(replay_seconds([copy] * 4) for copy in copies)


def beside_the_general_kernel(bench: Bench) -> None:
    """The searches of other networks, by the shipped plans and by plans with no tiles."""
    seconds = partial(pass_seconds, IMPLEMENTATIONS[bench.device.type], bench.device, launches=8)
    for name, case in bench.pick(NETWORK_CASES, rehearsal=REHEARSAL_CASES).items():
        figures = bench.figures[name] = {}
        for dtype, layout, direction in product((torch.float32, torch.bfloat16), LAYOUTS, DIRECTIONS):
            job = direction, replace(case, layout=layout), dtype
            tiled = seconds(*job)  # first, since a type's first use compiles only what the plans can name
            with planning_with(dict.fromkeys(DIRECTIONS, ())):
                general = seconds(*job)
            title = f"{dtype} {layout} {direction}".replace("torch.", "")
            figures[title] = {"us": 1e6 * tiled, "general_us": 1e6 * general}
        gain = min(one["general_us"] / one["us"] for one in figures.values())
        bench.aim(f"{name}: times as fast as the general kernel, at the worst", gain, least=1)


def moved_bytes(direction: Direction, case: Case, dtype: torch.dtype) -> int:
    """The least traffic: every tensor is read or written once."""
    _, channels, height, width = case.shape
    planes = case.search.shifts + channels * (2 if direction == "forward" else 4)
    return BATCH * height * width * planes * dtype.itemsize


def pass_seconds(
    backend: Any,
    device: torch.device,
    direction: Direction,
    case: Case,
    dtype: torch.dtype,
    launches: int = _LAUNCHES,
) -> float:
    """At BATCH, over enough sets of tensors that none is still in the L2 cache at its next turn."""
    cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size if device.type == "cuda" else 0
    sets = math.ceil(4 * cache_bytes / moved_bytes(direction, case, dtype)) + 1
    jobs = [_pass(backend, device, direction, case, dtype) for _ in range(sets)]
    return replay_seconds(jobs * math.ceil(launches / sets) if cache_bytes else jobs)


def _pass(
    backend: Any, device: torch.device, direction: Direction, case: Case, dtype: torch.dtype = torch.float32
) -> Job:
    _, channels, *size = case.shape
    *pair, volume = (
        torch.randn(BATCH, planes, *size, device=device, dtype=dtype).contiguous(memory_format=case.layout)
        for planes in (channels, channels, case.search.shifts)
    )
    first, second = map(case.arranged, pair)
    if direction == "forward":
        return partial(backend.forward, first, second, volume, case.search)
    return partial(backend.backward, volume, first, second, *pair, case.search)


def host_time(bench: Bench) -> None:
    """Of our own part of a launch: from the tensors, through the plan and CuPy, to the driver's return."""
    shape, calls = bench.pick((SHAPES[-1], 200), rehearsal=(_SMALL_SHAPES[-1], 1))
    case = Case((1, *shape))
    for direction in DIRECTIONS:
        launch, times = _pass(IMPLEMENTATIONS[bench.device.type], bench.device, direction, case), []
        for _ in range(9):
            torch.cuda.synchronize()  # or a full queue would make the host wait
            started = time.perf_counter()
            for _ in range(calls):
                launch()
            times.append((time.perf_counter() - started) / calls)
        bench.aim(f"host microseconds of a {direction} launch", 1e6 * statistics.median(times), most=20)


def compile_the_slices(bench: Bench) -> None:
    """The shapes side by side, into torch's cache, so that `rivals` need not wait for them in turn."""
    if bench.is_rehearsal:
        raise Skipped("compiling for a CPU would take minutes, and show nothing of a GPU")
    with ProcessPoolExecutor(len(SHAPES), multiprocessing.get_context("fork")) as pool:
        list(pool.map(partial(_check_the_compiled_slices, bench), SHAPES))


def _check_the_compiled_slices(bench: Bench, shape: tuple[int, ...]) -> None:
    inputs = random_inputs((BATCH, *shape), bench.device)
    torch.testing.assert_close(both_passes(_compiled_slices(), *inputs), both_passes(correlation, *inputs))


def _compiled_slices() -> Layer:
    return partial(torch.compile(cost_volume, dynamic=False), radius=4, dilation=1)


def beside_other_layers(bench: Bench) -> None:
    """Forward plus backward through autograd, with the host's time, as a user's own network would see it."""
    layers = {"flowtrain": correlation, **rivals()}
    if not bench.is_rehearsal:
        layers["compiled slices"] = _compiled_slices()
    by_shape = dict(_microseconds(bench, layers))
    totals = {name: sum(row[name] for row in by_shape.values()) for name in layers}
    bench.figures["us"] = by_shape | {"all five": totals}
    for name in list(layers)[1:]:
        bench.aim(f"times as fast as {name}", totals[name] / totals["flowtrain"], least=1)


def _microseconds(bench: Bench, layers: dict[str, Any]) -> Iterator[tuple[str, dict[str, float]]]:
    calls = bench.pick(5, rehearsal=1)

    def repeat(job: Job) -> None:
        for _ in range(calls):
            job()

    for shape in bench.pick(SHAPES, rehearsal=_SMALL_SHAPES):
        inputs = random_inputs((BATCH, *shape), bench.device)
        jobs = {name: partial(both_passes, layer, *inputs) for name, layer in layers.items()}
        for job in jobs.values():
            torch.testing.assert_close(job(), jobs["slices"]())
        seconds = median_seconds(
            {name: partial(repeat, job) for name, job in jobs.items()}, calls, bench.device
        )
        yield label(shape), {name: 1e6 * one / calls for name, one in seconds.items()}
