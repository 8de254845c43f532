"""Time other tiles for the CUDA correlation, to set cuda_plan.TILES by. Needs a GPU.

A tile is WIDTH,HEIGHT,CHUNK,STAGES,BLOCKS, and is timed at PWC-Net's five shapes. With --windowed it is
WIDTH,HEIGHT,CHUNK,TEAMS,BLOCKS, and is timed at other networks' searches. Each is checked against the
reference, and timed beside the shipped tiles and the general kernel.
Usage: python scripts/tune_tiles.py forward 28,4,8,3,3 32,4,8,1,2
       python scripts/tune_tiles.py backward 32,4,32,4,4 64,2,64,8,2 --windowed
"""

import argparse
from collections.abc import Iterable
from dataclasses import astuple, replace
from typing import Any

import torch
from lib.correlation_layers import LAYOUTS, SHAPES, label
from lib.emulator import planning_with
from lib.gpu.kernel_speed import DIRECTIONS, pass_seconds
from lib.gpu.searches import NETWORK_CASES

from flowtrain.devices import choose_device
from flowtrain.ops import cuda, cuda_plan
from flowtrain.ops.cuda_tiles import Direction, Tile, WindowedTile
from flowtrain.ops.verification import Case, verify


def time_tile(
    direction: Direction, tile: Tile | WindowedTile | None, cases: dict[str, Case], device: torch.device
) -> None:
    """None stands for the general kernel."""
    tiles: Any = dict.fromkeys(DIRECTIONS, ()) | {direction: (tile,) if tile else ()}
    is_direct = isinstance(tile, Tile) and tile.stages > 1
    name = ",".join(map(str, astuple(tile)[:5])) if tile else "general"
    with planning_with(tiles):
        for dtype in [torch.float32] if is_direct else [torch.float32, torch.bfloat16]:
            kernels = cuda.Kernels(device.index, cuda_plan.kernels(dtype))
            verify(kernels.forward, kernels.backward, device, dtype)
            for layout in LAYOUTS[:1] if is_direct else LAYOUTS:
                laid_out = [replace(case, layout=layout) for case in cases.values()]
                times = [pass_seconds(kernels, device, direction, case, dtype) for case in laid_out]
                print_row(f"{name} {dtype} {layout}", (f"{1e6 * time:.1f}" for time in times))


def print_row(title: str, cells: Iterable[str]) -> None:
    print(f"{title.replace('torch.', ''):<44}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("direction", choices=DIRECTIONS)
    parser.add_argument("tiles", nargs="*", type=lambda text: [*map(int, text.split(","))])
    parser.add_argument("--windowed", action="store_true", help="tune the kernels for any search")
    options = parser.parse_args()
    if any(len(numbers) != 5 for numbers in options.tiles):
        parser.error("a tile is five numbers")
    device = choose_device("cuda")
    kind = WindowedTile if options.windowed else Tile
    cases = NETWORK_CASES if options.windowed else {label(shape): Case((1, *shape)) for shape in SHAPES}
    print_row("microseconds, batch 8", cases)
    shipped = [
        replace(tile, min_pixels=0) for tile in cuda_plan.TILES[options.direction] if type(tile) is kind
    ]
    for tile in [None, *shipped, *(kind(*numbers) for numbers in options.tiles)]:
        time_tile(options.direction, tile, cases, device)


if __name__ == "__main__":
    main()
