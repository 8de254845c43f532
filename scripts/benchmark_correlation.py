"""Time the native correlation against the 81-slice PyTorch loop, forward plus backward.

Usage: python scripts/benchmark_correlation.py [--device cpu] [--batch 4] [--rounds 9]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from flowtrain import correlation
from flowtrain.ops.reference import cost_volume

# PWC-Net's five levels at 384x448, as (channels, height, width).
SHAPES = [(32, 96, 112), (64, 48, 56), (96, 24, 28), (128, 12, 14), (196, 6, 7)]
Layer = Callable[[Tensor, Tensor], Tensor]


def timed_pass(layer: Layer, first: Tensor, second: Tensor, grad: Tensor) -> tuple[float, list[Tensor]]:
    synchronize = torch.cuda.synchronize if first.is_cuda else torch.cpu.synchronize
    synchronize(first.device)
    start = time.perf_counter()
    out = layer(first, second)
    gradients = torch.autograd.grad(out, (first, second), grad)
    synchronize(first.device)
    return time.perf_counter() - start, [out, *gradients]


def median_seconds(shape: tuple[int, ...], device: torch.device, rounds: int) -> list[float]:
    """For the slices and the kernel. They take turns, so that a busy spell slows both."""
    layers: list[Layer] = [
        lambda first, second: cost_volume(first, second, 4, 1),
        lambda first, second: correlation(first, second, backend=device.type),
    ]
    first, second = (torch.randn(shape, device=device, requires_grad=True) for _ in range(2))
    grad = torch.randn(shape[0], 81, *shape[2:], device=device)
    # Checking the results also compiles and warms up.
    torch.testing.assert_close(*(timed_pass(layer, first, second, grad)[1] for layer in layers))
    times = [[timed_pass(layer, first, second, grad)[0] for layer in layers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    rows = {
        "{}@{}x{}".format(*shape): median_seconds((options.batch, *shape), options.device, options.rounds)
        for shape in SHAPES
    }
    rows["all five"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    print(f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads")
    print(f"{'shape':<12}{'slices ms':>11}{'kernel ms':>11}{'ratio':>8}")
    for name, (slices, kernel) in rows.items():
        print(f"{name:<12}{slices * 1e3:>11.1f}{kernel * 1e3:>11.2f}{slices / kernel:>7.1f}x")


if __name__ == "__main__":
    main()
