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
    if not torch.jit.is_scripting():  # noqa: SIM102  TorchScript skips only a branch with this very test.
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


def warp(features: Tensor, flow: Tensor, tolerance: float = EDGE_TOLERANCE) -> Tensor:
    """features[y + v, x + u], read bilinearly, for (B, C, H, W) features and a (B, 2, H, W) flow in pixels.

    The result is zero where the position lies over `tolerance` pixels beyond the outermost pixel centres.
    It has the type of `features`, but at least float32 under autocast, as that of `grid_sample` has.
    """
    _check_arguments(features, flow, tolerance)
    if not torch.jit.is_scripting():
        features = widened(features)
    # In bfloat16, a position past 128 would be a whole number.
    exact = torch.float64 if features.dtype == torch.float64 or flow.dtype == torch.float64 else torch.float32
    height, width = features.shape[2:]
    u, v = flow.to(exact).unbind(1)
    # A row and a column stand for the whole grid, and the mask needs no second sampling.
    x = torch.arange(width, dtype=exact, device=flow.device) + u
    y = torch.arange(height, dtype=exact, device=flow.device)[:, None] + v
    warped, x, y = _sample(features.to(exact), x, y), x.detach(), y.detach()
    overshoot = torch.maximum(torch.maximum(-x, x - (width - 1)), torch.maximum(-y, y - (height - 1)))
    # The mask is saved for the backward pass. If it is a view, Inductor fails on dynamic sizes.
    return (warped * (overshoot[:, None] <= tolerance)).to(features.dtype)


def _check_arguments(features: Tensor, flow: Tensor, tolerance: float) -> None:
    if torch.jit.is_tracing():  # The tracer would warn of each test.
        return
    if not isinstance(features, Tensor) or not isinstance(flow, Tensor):
        raise TypeError("warp needs features and flow as torch tensors")
    if not tolerance >= 0:  # NaN too, which would blank every pixel
        raise ValueError(f"warp needs tolerance >= 0, not {tolerance}")
    if features.dim() != 4:
        raise ValueError(f"warp needs features of the shape (B, C, H, W), not {list(features.shape)}")
    expected = [features.shape[0], 2, features.shape[2], features.shape[3]]
    if list(flow.shape) != expected:
        raise ValueError(f"warp needs a flow of the shape (B, 2, H, W) = {expected}, not {list(flow.shape)}")
    if not (features.is_floating_point() and flow.is_floating_point()):
        raise ValueError(
            f"warp needs floating-point features and flow, not {features.dtype} and {flow.dtype}"
        )
    if features.device != flow.device:
        raise ValueError(
            f"warp needs features and flow on one device, not {features.device} and {flow.device}"
        )
