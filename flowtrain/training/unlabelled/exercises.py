"""Turn a pair, and the network's own flow for it, into a harder pair whose flow is known.

The frames alone cannot teach the flow of a pixel that is hidden or that leaves the frame. So an exercise
hides pixels that the network has matched: it cuts the border off, adds motion, and pastes objects on top.
Nothing here copies from the host or reads a value, so a GPU never waits.
"""

import math

import torch
from torch import Tensor

from flowtrain.data.pipeline.batch import Batch
from flowtrain.ops.warp import pixel_grid, sample

_RENDERED_SHARE = 0.5  # of the pairs
_MOST_ZOOM_OUT = 1.3  # Zooming in would enlarge the errors of the labels.
# The largest added motion of each kind, at the exercise's left and right edge, in halves of its width.
_SHIFT, _ZOOM, _SHEAR, _TILT = 0.2, 0.25, 0.05, 0.1
_OBJECTS = 2
_MOST_NOISE = 0.02


@torch.no_grad()
def exercise(estimated: Batch, height: int, width: int) -> Batch:
    """`estimated` has the network's flow, which is valid where the backward flow confirms it."""
    harder = _moved_inner_crop(_partly_rendered(estimated), height, width)
    for _ in range(_OBJECTS):
        harder = _with_object(harder, estimated.first)
    noise = _within(_MOST_NOISE, harder.flow).clamp(min=0)  # So half of the pairs get none.
    first, second = ((frame + noise * torch.randn_like(frame)).clamp(0, 1) for frame in harder[:2])
    return Batch(first, second, harder.flow * harder.valid, harder.valid)


def _partly_rendered(batch: Batch) -> Batch:
    """Redraw some first frames from the second. Their flow is then exact, and teaches no earlier mistake."""
    targets = pixel_grid(batch.flow.shape[2], batch.flow.shape[3], batch.flow) + batch.flow
    inside = sample(torch.ones_like(batch.valid), targets) > 0.999
    is_chosen = _fraction(batch.flow) < _RENDERED_SHARE
    first = torch.where(is_chosen & inside, sample(batch.second, targets), batch.first)
    return batch._replace(first=first, valid=torch.where(is_chosen, inside.float(), batch.valid))


def _moved_inner_crop(batch: Batch, height: int, width: int) -> Batch:
    """The first frame is also bent, as by a moving camera, which adds to the flow."""
    like = batch.flow
    offsets, reach = _centred_grid(height, width, like)
    centre = _centred_grid(like.shape[2], like.shape[3], like)[1]
    place = offsets / (width / 2)
    x, y = place.split(1, dim=1)
    growth = _within(_ZOOM, like) + _within(_TILT, like) * x + _within(_TILT, like) * y
    shear = _within(_SHEAR, like, 2) * x + _within(_SHEAR, like, 2) * y
    added = (_within(_SHIFT, like, 2) + growth * place + shear) * _fraction(like) * (width / 2)

    zoom = _MOST_ZOOM_OUT ** _fraction(like)
    middle = centre + _within(0.8, like, 2) * (centre - zoom * reach)
    # The bent frame must cover no more than the straight one, or it would reach beyond the labels.
    zoom = zoom / ((offsets + added).abs() / reach.clamp(min=1)).amax((1, 2, 3), keepdim=True).clamp(min=1)
    in_first, in_second = middle + zoom * (offsets + added), middle + zoom * offsets
    flow, valid = added + sample(batch.flow, in_first) / zoom, sample(batch.valid, in_first) > 0.99
    return Batch(sample(batch.first, in_first), sample(batch.second, in_second), flow, valid.float())


def _with_object(batch: Batch, source: Tensor) -> Batch:
    """Paste a blob cut from `source`, which moves and grows on its own. It keeps the flow's edges sharp."""
    like, (height, width) = batch.flow, batch.flow.shape[2:]
    offsets, reach = _centred_grid(height, width, like)
    radii = height / 6 * torch.exp(_within(0.6, like) + _within(0.4, like, 2))
    shift = _within(width / 4, like, 2) * _fraction(like)
    growth = torch.exp(_within(0.1, like) * _fraction(like))
    origin = _centred_grid(source.shape[2], source.shape[3], like)[1] * (1 + _within(0.6, like, 2))
    waves = [(count, _within(0.25, like), _within(math.pi, like)) for count in (2, 3, 5)]

    def pasted(frame: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
        """`place` is each pixel's position on the object. Also return the object's opacity."""
        x, y = (place / radii).split(1, dim=1)
        angle = torch.atan2(y, x)
        outline = 1 + sum(depth * torch.cos(count * angle + phase) for count, depth, phase in waves)
        opacity = ((outline - torch.hypot(x, y)) * radii.mean(1, keepdim=True) + 0.5).clamp(0, 1)
        return frame.lerp(sample(source, origin + place), opacity), opacity

    place = offsets - _within(0.9, like, 2) * reach
    first, opacity = pasted(batch.first, place)
    second, _ = pasted(batch.second, (place - shift) / growth)
    flow = torch.where(opacity > 0.5, shift + place * (growth - 1), batch.flow)
    return Batch(first, second, flow, torch.where(opacity > 0.5, 1.0, batch.valid))


def _centred_grid(height: int, width: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's (1, 2, H, W) offset from the centre, and that centre's (1, 2, 1, 1) position."""
    grid = pixel_grid(height, width, like)[None]
    centre = grid[..., -1:, -1:] / 2
    return grid - centre, centre


def _fraction(like: Tensor, channels: int = 1) -> Tensor:
    """(B, channels, 1, 1) random numbers from 0 to 1. The step has seeded their generator."""
    return torch.rand(len(like), channels, 1, 1, device=like.device)


def _within(limit: float, like: Tensor, channels: int = 1) -> Tensor:
    return limit * (2 * _fraction(like, channels) - 1)
