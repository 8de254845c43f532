"""Sample an image where a flow points."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from flowtrain.ops import routes
from flowtrain.ops.precision import widened

# A position this far outside the image still counts as inside, so rounding cannot blank a border.
EDGE_TOLERANCE = 1e-4


def pixel_grid(height: int, width: int, like: Tensor) -> Tensor:
    """(2, H, W): each pixel's x and y, with the type and device of `like`."""
    x = torch.arange(width, dtype=like.dtype, device=like.device)
    y = torch.arange(height, dtype=like.dtype, device=like.device)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def sample(image: Tensor, positions: Tensor) -> Tensor:
    """Read (B, C, H, W) bilinearly at (B, 2, h, w) positions, given as x and y in pixels. Outside is zero."""
    return _sample(image, *positions.unbind(1))


def _sample(image: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if routes.samples_by_index(image, x):
        return _sample_by_index(image, x, y)
    height, width = image.shape[2:]
    # align_corners=True would divide by zero on a map one pixel wide.
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    return grid_sample(image, grid, align_corners=False)


def _sample_by_index(image: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Gathers the four pixels round each position, for which torch has a deterministic backward."""
    batch, channels, height, width = image.shape
    rows, row_weights = _neighbours(y, height)
    columns, column_weights = _neighbours(x, width)
    samples = torch.arange(batch, device=image.device)[:, None, None]
    places = (samples * height + rows[:, None]) * width + columns  # (2, 2, B, h, w)
    pixels = image.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, places.flatten())
    weights = row_weights[:, None] * column_weights
    return (pixels.view(*places.shape, channels) * weights[..., None]).sum((0, 1)).permute(0, 3, 1, 2)


def _neighbours(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The pixel indices on either side of a position, and their weights, which are zero outside the map."""
    low = position.detach().floor()
    both, weights = torch.stack([low, low + 1]), torch.stack([low + 1 - position, position - low])
    return both.long().clamp(0, size - 1), weights * ((both >= 0) & (both < size))


def warp(image: Tensor, flow: Tensor, tolerance: float = EDGE_TOLERANCE) -> Tensor:
    """image[y + v, x + u] for a (B, 2, H, W) flow in pixels; zero where any weight falls outside."""
    height, width = image.shape[2:]
    flow = widened(flow)
    u, v = flow.unbind(1)
    # A row and a column stand for the whole grid, and the mask needs no second sampling.
    x = torch.arange(width, dtype=flow.dtype, device=flow.device) + u
    y = torch.arange(height, dtype=flow.dtype, device=flow.device)[:, None] + v
    warped, x, y = _sample(image, x, y), x.detach(), y.detach()
    overshoot = torch.maximum(torch.maximum(-x, x - (width - 1)), torch.maximum(-y, y - (height - 1)))
    return warped * (overshoot <= tolerance)[:, None]
