"""Time other tiles for the CUDA correlation at PWC-Net's five shapes, to set cuda_plan.TILES by. Needs a GPU.

A tile is WIDTH,HEIGHT,CHUNK,STAGES,BLOCKS. Each is checked against the reference, and timed beside the
shipped tiles and the general kernel.
Usage: python scripts/tune_tiles.py forward 28,4,8,3,3 32,4,8,1,2
"""

import argparse
from dataclasses import astuple, replace
from typing import Any

import torch
from lib.correlation_layers import LAYOUTS, SHAPES, label
from lib.emulator import planning_with
from lib.gpu.kernel_speed import DIRECTIONS, pass_seconds

from flowtrain.devices import choose_device
from flowtrain.ops import cuda, cuda_plan
from flowtrain.ops.cuda_plan import Direction, Tile
from flowtrain.ops.verification import verify


def time_tile(direction: Direction, tile: Tile | None, device: torch.device) -> None:
    """None stands for the general kernel."""
    tiles: Any = dict.fromkeys(DIRECTIONS, ()) | {direction: (tile,) if tile else ()}
    is_direct = tile and tile.stages > 1
    name = ",".join(map(str, astuple(tile)[:5])) if tile else "general"
    with planning_with(tiles):
        for dtype in [torch.float32] if is_direct else [torch.float32, torch.bfloat16]:
            kernels = cuda.Kernels(device.index, cuda_plan.kernels(dtype))
            verify(kernels.forward, kernels.backward, device, dtype)
            for layout in LAYOUTS[:1] if is_direct else LAYOUTS:
                times = [pass_seconds(kernels, device, direction, shape, dtype, layout) for shape in SHAPES]
                title = f"{name} {dtype} {layout}".replace("torch.", "")
                print(f"{title:<44}" + "".join(f"{1e6 * time:>12.1f}" for time in times), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("direction", choices=DIRECTIONS)
    parser.add_argument("tiles", nargs="*", type=lambda text: Tile(*map(int, text.split(","))))
    options = parser.parse_args()
    device = choose_device("cuda")
    print(f"{'microseconds, batch 8':<44}" + "".join(f"{label(shape):>12}" for shape in SHAPES))
    shipped = [replace(tile, min_pixels=0) for tile in cuda_plan.TILES[options.direction]]
    for tile in [None, *shipped, *options.tiles]:
        time_tile(options.direction, tile, device)


if __name__ == "__main__":
    main()
