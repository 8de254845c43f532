"""Sample an image where a flow points."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

# A position this far outside the image still counts as inside, so rounding cannot blank a border.
EDGE_TOLERANCE = 1e-4


def pixel_grid(height: int, width: int, like: Tensor) -> Tensor:
    """(2, H, W): each pixel's x and y, with the type and device of `like`."""
    x = torch.arange(width, dtype=like.dtype, device=like.device)
    y = torch.arange(height, dtype=like.dtype, device=like.device)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def sample(image: Tensor, positions: Tensor, padding: str = "zeros") -> Tensor:
    """Read (B, C, H, W) bilinearly at (B, 2, h, w) positions, given as x and y in pixels."""
    x, y = positions.unbind(1)
    return _sample(image, x, y, padding)


def _sample(image: Tensor, x: Tensor, y: Tensor, padding: str) -> Tensor:
    height, width = image.shape[2:]
    # align_corners=True would divide by zero on a map one pixel wide.
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    return grid_sample(image, grid, padding_mode=padding, align_corners=False)


def warp(image: Tensor, flow: Tensor, tolerance: float = EDGE_TOLERANCE) -> Tensor:
    """image[y + v, x + u] for a (B, 2, H, W) flow in pixels; zero where any weight falls outside."""
    height, width = image.shape[2:]
    u, v = flow.unbind(1)
    # A row and a column stand for the whole grid, and the mask needs no second sampling.
    x = torch.arange(width, dtype=flow.dtype, device=flow.device) + u
    y = torch.arange(height, dtype=flow.dtype, device=flow.device)[:, None] + v
    warped, x, y = _sample(image, x, y, "zeros"), x.detach(), y.detach()
    overshoot = torch.maximum(torch.maximum(-x, x - (width - 1)), torch.maximum(-y, y - (height - 1)))
    return warped * (overshoot <= tolerance)[:, None]
