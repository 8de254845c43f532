"""The steps of check_gpu.py that measure speed, at PWC-Net's five shapes."""

import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial

import torch
from benchmark_correlation import print_speed, time_shape
from correlation_layers import LAYOUTS, SHAPES, label, random_inputs, rivals

from flowtrain import correlation
from flowtrain.ops import cuda, cuda_plan
from flowtrain.ops.cuda_plan import Tile
from flowtrain.ops.verification import Pass, verify

GPU = torch.device("cuda", 0)
BATCH = 8
# Those that fit 48 KB of shared memory. None stands for the general kernel.
TILES = {
    "forward": [None, Tile(32, 4, 8), Tile(32, 4, 4), Tile(32, 4, 16), Tile(16, 8, 8), Tile(32, 2, 8)],
    "backward": [None, Tile(32, 8, 4), Tile(32, 8, 8), Tile(32, 4, 4), Tile(16, 16, 4), Tile(16, 8, 4)],
}


def replay_seconds(jobs: Sequence[Callable[[], object]]) -> float:
    """One job's time on the GPU. Replaying a graph leaves out the host's share."""
    jobs[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for job in jobs:
            job()
    times = []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / len(jobs))
    return statistics.median(times)


def moved_bytes(direction: str, shape: tuple[int, ...], dtype: torch.dtype) -> int:
    """The least traffic: every tensor is read or written once."""
    channels, height, width = shape
    return BATCH * height * width * (81 + channels * (2 if direction == "forward" else 4)) * dtype.itemsize


def pass_seconds(
    run: Pass, direction: str, shape: tuple[int, ...], dtype: torch.dtype, layout: torch.memory_format
) -> float:
    """Over enough sets of tensors that none is still in the L2 cache at its next turn."""
    cache_bytes = torch.cuda.get_device_properties(GPU).L2_cache_size
    jobs = []
    for _ in range(max(8, math.ceil(3 * cache_bytes / moved_bytes(direction, shape, dtype)))):
        first, second, volume = random_inputs((BATCH, *shape), GPU, dtype, layout)
        if direction == "forward":
            jobs.append(partial(run, first, second, volume, 4, 1))
        else:
            jobs.append(partial(run, volume, first, second, *map(torch.empty_like, (first, second)), 4, 1))
    return replay_seconds(jobs)


def print_row(title: str, cells: Sequence[str]) -> None:
    print(f"{title:<44}" + "".join(f"{cell:>14}" for cell in cells))


def roofline() -> None:
    source, target = torch.zeros(2, 2**26, device=GPU)
    bandwidth = 2 * source.nbytes / replay_seconds([partial(target.copy_, source)] * 4)
    print(f"a copy moves {bandwidth / 1e12:.2f} TB/s")
    print_row(f"batch {BATCH}: us, and the share of that rate", [*map(label, SHAPES), "all five"])
    for dtype in (torch.float32, torch.bfloat16):
        for layout in LAYOUTS:
            for direction, run in (("forward", cuda.forward), ("backward", cuda.backward)):
                times = [pass_seconds(run, direction, shape, dtype, layout) for shape in SHAPES]
                floors = [moved_bytes(direction, shape, dtype) / bandwidth for shape in SHAPES]
                pairs = zip([*times, sum(times)], [*floors, sum(floors)], strict=True)
                title = f"{dtype} {layout} {direction}".replace("torch.", "")
                print_row(title, [f"{time * 1e6:.1f} {floor / time:4.0%}" for time, floor in pairs])


def sweep_tiles() -> None:
    """What to set cuda_plan's tiles and their `min_pixels` by."""
    dtype = torch.float32
    names = {*cuda_plan.kernel_names(dtype)}
    names |= {tile.kernel(direction, dtype) for direction, tiles in TILES.items() for tile in tiles if tile}
    compiled = cuda.compile_kernels(GPU.index, sorted(names))
    print_row(f"float32, batch {BATCH}: us", [*map(label, SHAPES)])
    for tiles in zip(*TILES.values(), strict=True):
        passes = cuda.passes(compiled, *tiles)
        verify(*passes, GPU, dtype)
        for direction, tile, run in zip(TILES, tiles, passes, strict=True):
            for layout in LAYOUTS:
                kernel = f"{tile.width}x{tile.height}x{tile.chunk}" if tile else "general"
                times = [pass_seconds(run, direction, shape, dtype, layout) for shape in SHAPES]
                title = f"{direction} {kernel} {layout}".replace("torch.", "")
                print_row(title, [f"{time * 1e6:.1f}" for time in times])


def beside_eager() -> None:
    print(f"float32, batch {BATCH}, forward plus backward, with the host's time")
    print_speed(rivals() | {"kernel": correlation}, BATCH, GPU, rounds=9)


def beside_compiled() -> None:
    """A shape at a time, since compiling the slices is slow and the time may run out."""
    slices = rivals()["slices"]
    layers = {"slices": slices, "compiled": torch.compile(slices, dynamic=False), "kernel": correlation}
    print_row(f"float32, batch {BATCH}, both passes: us", list(layers))
    for shape in SHAPES:
        seconds = time_shape(layers, (BATCH, *shape), GPU, rounds=9)
        print_row(label(shape), [f"{seconds[name].warm * 1e6:.0f}" for name in layers])
