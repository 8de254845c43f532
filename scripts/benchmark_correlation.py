"""Time the correlation's forward plus backward pass in the cases that networks use, beside `torch.mm`.

Usage: python scripts/benchmark_correlation.py [CASE ...] [--rivals] [--levels]
"""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from lib.correlation_layers import PWCNET_SEARCH, SHAPES, Layer, both_passes, label, rivals
from torch import Tensor

from flowtrain import correlation
from flowtrain.ops.search import Search

Job = Callable[[], object]
Row = dict[str, float]  # seconds, by the name of what was timed
MM_SIZES = (512, 1024, 2048)
PLAIN, LAST = torch.contiguous_format, torch.channels_last


@dataclass(frozen=True)
class Case:
    shapes: list[tuple[int, int, int]]
    search: Search = PWCNET_SEARCH
    # Of the first input, the second, and both the result and its gradient.
    layouts: tuple[torch.memory_format, ...] = (PLAIN, PLAIN, PLAIN)

    def inputs(self, shape: tuple[int, ...], device: torch.device) -> list[Tensor]:
        sizes = shape, shape, (shape[0], self.search.shifts, *shape[2:])
        first, second, grad = (
            torch.randn(size, device=device).contiguous(memory_format=layout)
            for size, layout in zip(sizes, self.layouts, strict=True)
        )
        return [first.requires_grad_(), second.requires_grad_(), grad]

    def layer(self, first: Tensor, second: Tensor) -> Tensor:
        radius, dilation, _ = self.search
        return correlation(
            first, second, radius, dilation, first.device.type, channels_last=self.layouts[2] == LAST
        )

    def flops(self, shape: tuple[int, ...]) -> int:
        """A multiplication and an addition for each shift, in the result and in both gradients."""
        return 2 * 3 * self.search.shifts * math.prod(shape)


CASES = {
    "contiguous": Case(SHAPES),
    "channels_last": Case(SHAPES, layouts=(LAST, LAST, LAST)),
    "mixed": Case(SHAPES, layouts=(LAST, PLAIN, LAST)),  # as in pwcnet, whose warp gives a contiguous map
    "dilation-2": Case(SHAPES, Search(dilation=(2, 2))),
    "flownetc": Case([(256, 48, 64)], Search((10, 10), (2, 2))),  # an eighth of 384x512
    "stereo": Case([(128, 96, 192)], Search((0, 40))),  # DispNetC's features, a quarter of 384x768
}


def seconds_in_turns(jobs: dict[str, Job], device: torch.device, rounds: int) -> dict[str, np.ndarray]:
    """Each job's (rounds, 3) calls. The jobs take turns, so that a busy spell slows them all."""
    synchronize = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize

    def timed(job: Job) -> float:
        synchronize(device)
        start = time.perf_counter()
        job()
        synchronize(device)
        return time.perf_counter() - start

    turns = [[[timed(job) for _ in range(3)] for job in jobs.values()] for _ in range(rounds)]
    return dict(zip(jobs, np.swapaxes(turns, 0, 1), strict=True))


def warm(calls: np.ndarray) -> float:
    """A turn's first call finds the caches emptied by the other jobs."""
    return float(np.median(calls[:, 1:]))


def matrix_product(size: int, device: torch.device) -> Job:
    """It allocates nothing, so no page fault lowers the rate that the layer is held against."""
    left, right, out = torch.randn(3, size, size, device=device)
    return partial(torch.mm, left, right, out=out)


def time_kernel(case: Case, inputs: list[Tensor], rounds: int) -> Row:
    """Under "mm" are the seconds that the layer's FLOPs would take at `torch.mm`'s best rate."""
    device = inputs[0].device
    jobs = {f"mm {n}": matrix_product(n, device) for n in MM_SIZES}
    jobs["flowtrain"] = partial(both_passes, case.layer, *inputs)
    jobs["flowtrain"]()  # compiles
    calls = seconds_in_turns(jobs, device, rounds)
    flops = case.flops(inputs[0].shape)
    return {
        "flops": flops,
        "mm": flops * min(warm(calls[f"mm {n}"]) / (2 * n**3) for n in MM_SIZES),
        "flowtrain": warm(calls["flowtrain"]),
        "cold": float(np.median(calls["flowtrain"][:, 0])),
    }


def time_rivals(case: Case, inputs: list[Tensor]) -> Row:
    """One turn each, since some take a minute. Each must first give our result."""
    torch.compiler.reset()  # or torch stops compiling after eight shapes
    layers: dict[str, Layer] = rivals(case.search)
    layers["compiled"] = torch.compile(layers["slices"], dynamic=False, fullgraph=True)
    jobs: dict[str, Job] = {name: partial(both_passes, layer, *inputs) for name, layer in layers.items()}
    for job in jobs.values():
        torch.testing.assert_close(job(), both_passes(case.layer, *inputs))
    return {name: warm(calls) for name, calls in seconds_in_turns(jobs, inputs[0].device, 1).items()}


def cells(row: Row) -> dict[str, str]:
    ours = {
        "ms": f"{row['flowtrain'] * 1e3:.2f}",
        "GFLOP/s": f"{row['flops'] / row['flowtrain'] / 1e9:.0f}",
        "mm GFLOP/s": f"{row['flops'] / row['mm'] / 1e9:.0f}",
        "of mm": f"{row['mm'] / row['flowtrain']:.0%}",
        "of mm, cold": f"{row['mm'] / row['cold']:.0%}",
    }
    return ours | {
        f"{name} ms": f"{row[name] * 1e3:.0f}" for name in ("sampler", "slices", "compiled") if name in row
    }


def print_line(title: str, texts: list[str]) -> None:
    print(f"{title:<15}" + "".join(f"{text:>13}" for text in texts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--rivals", action="store_true", help="also time other layers, which takes long")
    parser.add_argument("--levels", action="store_true", help="also print each shape by itself")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is called {min(unknown)!r}; choose from {', '.join(CASES)}")

    build = torch.backends.cpu.get_cpu_capability()
    print(f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads, {build}")
    for number, name in enumerate(options.cases or CASES):
        case, rows = CASES[name], {}
        for shape in case.shapes:
            inputs = case.inputs((options.batch, *shape), options.device)
            rows[shape] = time_kernel(case, inputs, options.rounds)
            rows[shape] |= time_rivals(case, inputs) if options.rivals else {}
        total = cells({key: sum(row[key] for row in rows.values()) for key in rows[shape]})
        if number == 0:
            print_line("case", list(total))
        print_line(name, list(total.values()))
        for shape, row in rows.items() if options.levels else ():
            print_line(f"  {label(shape)}", list(cells(row).values()))


if __name__ == "__main__":
    main()
