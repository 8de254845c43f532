"""Time the native correlation, forward plus backward, beside the 81-slice loop and `torch.mm`.

spatial-correlation-sampler is timed too where it is installed.
Usage: python scripts/benchmark_correlation.py [--device cpu] [--batch 4] [--rounds 9]
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from lib.correlation_layers import SHAPES, Layer, both_passes, label, random_inputs, rivals

from flowtrain import correlation

Job = Callable[[], object]
MM_SIZES = (512, 1024, 2048)
CALLS = 3  # in one turn


class Seconds(NamedTuple):
    cold: float  # a turn's first call, when other jobs have emptied the caches
    warm: float  # its later calls


def median_seconds(jobs: dict[str, Job], device: torch.device, rounds: int) -> dict[str, Seconds]:
    """The jobs take turns, so that a busy spell slows them all."""
    synchronize = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize

    def timed(job: Job) -> float:
        synchronize(device)
        start = time.perf_counter()
        job()
        synchronize(device)
        return time.perf_counter() - start

    turns = [[[timed(job) for _ in range(CALLS)] for job in jobs.values()] for _ in range(rounds)]
    return {
        name: Seconds(cold=float(np.median(calls[:, 0])), warm=float(np.median(calls[:, 1:])))
        for name, calls in zip(jobs, np.swapaxes(turns, 0, 1), strict=True)
    }


def time_shape(
    layers: dict[str, Layer], shape: tuple[int, ...], device: torch.device, rounds: int
) -> dict[str, Seconds]:
    """Each layer's seconds, and under "mm" the seconds that its FLOPs take at `torch.mm`'s best rate."""
    inputs = random_inputs(shape, device)
    jobs: dict[str, Job] = {name: partial(both_passes, layer, *inputs) for name, layer in layers.items()}
    expected = jobs["slices"]()
    for job in jobs.values():  # this also compiles
        torch.testing.assert_close(job(), expected)
    products: dict[str, Job] = {
        f"mm {size}": partial(torch.mm, *torch.randn(2, size, size, device=device)) for size in MM_SIZES
    }
    seconds = median_seconds(products | jobs, device, rounds)
    limit = min(seconds.pop(f"mm {size}").warm / (2 * size**3) for size in MM_SIZES) * flops(shape)
    return seconds | {"mm": Seconds(limit, limit)}


def flops(shape: tuple[int, ...]) -> int:
    """A multiplication and an addition for each shift, in the result and in both gradients."""
    return 2 * 81 * 3 * math.prod(shape)


def print_speed(layers: dict[str, Layer], batch: int, device: torch.device, rounds: int) -> None:
    rows = {label(s): time_shape(layers, (batch, *s), device, rounds) for s in SHAPES}
    total = {name: Seconds(*np.sum([row[name] for row in rows.values()], 0)) for name in (*layers, "mm")}
    lines = {
        title: {name: s.warm for name, s in row.items()}
        for title, row in (rows | {"all five": total}).items()
    }
    lines["all five, cold"] = {name: seconds.cold for name, seconds in total.items()}
    print(f"{'shape':<14}" + "".join(f"{name + ' ms':>12}" for name in layers) + "  x slices  of mm's rate")
    for title, row in lines.items():
        times = "".join(f"{row[name] * 1e3:>12.2f}" for name in layers)
        print(f"{title:<14}{times}{row['slices'] / row['kernel']:>9.1f}x{row['mm'] / row['kernel']:>14.0%}")
    print(f"torch.mm: {sum(flops((batch, *shape)) for shape in SHAPES) / total['mm'].warm / 1e9:.0f} GFLOP/s")


def print_scaling(layer: Layer, device: torch.device, rounds: int) -> None:
    most = torch.get_num_threads()
    levels = [random_inputs((1, *shape), device) for shape in SHAPES]

    def run(threads: int) -> None:
        torch.set_num_threads(threads)
        for inputs in levels:
            both_passes(layer, *inputs)

    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    seconds = median_seconds({str(count): partial(run, count) for count in counts}, device, 4 * rounds)
    for count, (_, warm) in seconds.items():
        print(f"all five at batch 1, {count} thread(s): {warm * 1e3:.2f} ms, {seconds['1'].warm / warm:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    kernel = partial(correlation, backend=options.device.type)
    print(f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads")
    print_speed(rivals() | {"kernel": kernel}, options.batch, options.device, options.rounds)
    if options.device.type == "cpu":
        print_scaling(kernel, options.device, options.rounds)


if __name__ == "__main__":
    main()
