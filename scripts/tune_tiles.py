"""Time other tiles for the CUDA correlation at PWC-Net's five shapes, to set cuda_plan.TILES by. Needs a GPU.

A tile is written as there. Each is checked against the reference, and timed beside the shipped tiles and the
general kernel.
Usage: python scripts/tune_tiles.py 'StreamedForward(28,4,8,3,1,3)' 'TiledBackward(32,4,4,2)'
"""

import argparse
from dataclasses import replace
from typing import Any

import torch
from lib.correlation_layers import LAYOUTS, SHAPES, label
from lib.emulator import planning_with
from lib.gpu.kernel_speed import DIRECTIONS, pass_seconds

from flowtrain.devices import choose_device
from flowtrain.ops import cuda, cuda_plan
from flowtrain.ops.cuda_plan import Direction
from flowtrain.ops.cuda_tiles import Tile
from flowtrain.ops.verification import verify


def time_tile(direction: Direction, tile: Tile | None, device: torch.device) -> None:
    """None stands for the general kernel."""
    tiles: Any = dict.fromkeys(DIRECTIONS, ()) | {direction: (tile,) if tile else ()}
    name = tile.kernel(torch.float32).name if tile else f"general_{direction}"
    is_streamed = tile and tile.is_streamed
    with planning_with(tiles):
        for dtype in [torch.float32] if is_streamed else [torch.float32, torch.bfloat16]:
            kernels = cuda.Kernels(device.index, dtype)
            verify(kernels.forward, kernels.backward, device, dtype)
            for layout in LAYOUTS[:1] if is_streamed else LAYOUTS:
                times = [pass_seconds(kernels, device, direction, shape, dtype, layout) for shape in SHAPES]
                title = f"{name} {dtype} {layout}".replace("torch.", "")
                print(f"{title:<72}" + "".join(f"{1e6 * time:>12.1f}" for time in times), flush=True)


def parse_tile(text: str) -> Tile:
    kind, _, numbers = text.removesuffix(")").partition("(")
    if kind not in (kinds := {one.__name__: one for one in Tile.__subclasses__()}):
        raise argparse.ArgumentTypeError(f"{text}: expected one of {', '.join(kinds)}, with its numbers")
    return kinds[kind](*map(int, numbers.split(",")))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tiles", nargs="*", type=parse_tile)
    options = parser.parse_args()
    device = choose_device("cuda")
    print(f"{'microseconds, batch 8':<72}" + "".join(f"{label(shape):>12}" for shape in SHAPES))
    for direction in DIRECTIONS:
        shipped = [replace(tile, min_pixels=0) for tile in cuda_plan.TILES[direction]]
        others = [tile for tile in options.tiles if direction in type(tile).__name__.lower()]
        for tile in [None, *shipped, *others]:
            time_tile(direction, tile, device)


if __name__ == "__main__":
    main()
