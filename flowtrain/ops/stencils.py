"""Small windows over maps with a few contiguous channels, such as flow.

Each function is written in torch. Where a CPU needs no gradient, kernels/stencils_cpu.cpp does the same in
one pass over memory. A pixel outside a map is the nearest one inside, unless a function says otherwise.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad, pixel_shuffle, unfold

from flowtrain.ops import routes, stencils_cpu
from flowtrain.ops.precision import in_full_precision
from flowtrain.ops.stencils_cpu import FIT_RADIUS, SAME_FLOW
from flowtrain.ops.warp import pixel_grid, sample

_LARGEST_LOGIT = 30  # Its exponential is far from overflowing.


def halved(maps: Tensor) -> Tensor:
    """The mean of 2x2 pixels. An odd side is rounded up."""
    return _filtered(maps, (1 / 2, 1 / 2), stride=2)


def smoothly_halved(maps: Tensor) -> Tensor:
    """A plain mean would turn fine patterns into coarse ones that move another way."""
    return _filtered(maps, (1 / 8, 3 / 8, 3 / 8, 1 / 8), stride=2)


def blurred(maps: Tensor) -> Tensor:
    """The mean of 3x3 pixels."""
    return _filtered(maps, (1 / 3, 1 / 3, 1 / 3), stride=1)


def _filtered(maps: Tensor, taps: Sequence[float], stride: int) -> Tensor:
    """Adding slices is several times as fast on a CPU as pooling or a grouped convolution."""
    height, width = (-(-side // stride) for side in maps.shape[2:])
    if routes.uses_stencil_kernels(maps):
        return stencils_cpu.filtered(maps, taps, height, width)
    margin = (len(taps) - 1) // 2
    margins = [margin, margin + maps.shape[3] % stride, margin, margin + maps.shape[2] % stride]
    maps = pad(maps, margins, mode="replicate") if any(margins) else maps

    def combined(slices: list[Tensor]) -> Tensor:
        total = slices[0] * taps[0]
        for one, tap in zip(slices[1:], taps[1:], strict=True):
            total.add_(one, alpha=tap)
        return total

    rows = combined([maps[:, :, n : n + stride * height : stride] for n in range(len(taps))])
    return combined([rows[..., n : n + stride * width : stride] for n in range(len(taps))])


def displaced(image: Tensor, flow: Tensor, is_cubic: bool = False) -> Tensor:
    """The image where the flow points. Bilinear sampling reads zeros outside the image."""
    if routes.uses_stencil_kernels(image, flow):
        return stencils_cpu.displaced(image, flow, is_cubic)
    height, width = image.shape[2:]
    positions = pixel_grid(height, width, flow) + flow
    if not is_cubic:
        return sample(image, positions)
    x, y = positions.unbind(1)
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    return grid_sample(image, grid, "bicubic", "border", align_corners=False)


def neighbours(maps: Tensor, distance: int) -> list[Tensor]:
    """Nine views: each pixel's 3x3 grid of neighbours, row by row."""
    height, width = maps.shape[2:]
    maps = pad(maps, [distance] * 4, mode="replicate")
    starts = (0, distance, 2 * distance)
    return [maps[:, :, top : top + height, left : left + width] for top in starts for left in starts]


def as_weights(logits: Tensor) -> Tensor:
    """A softmax over the channels, in which no weight is so small that its products are subnormal."""
    weights = (logits - logits.detach().amax(1, keepdim=True)).clamp(min=-_LARGEST_LOGIT).exp_()
    return weights / weights.sum(1, keepdim=True)


def mixed(flow: Tensor, logits: Tensor, distance: int = 1, factor: int = 1) -> Tensor:
    """Each pixel gives `factor` x `factor` means of its `neighbours`, by 9 * factor**2 channels of logits."""
    if routes.uses_stencil_kernels(flow, logits):
        return stencils_cpu.mixed(flow, logits, distance, factor)
    values = [one[:, :, None] for one in neighbours(flow, distance)]
    weights = as_weights(logits.unflatten(1, (len(values), factor**2)))[:, None].unbind(2)
    total = values[0] * weights[0]
    for value, weight in zip(values[1:], weights[1:], strict=True):
        total.addcmul_(value, weight)
    return total[:, :, 0] if factor == 1 else pixel_shuffle(total.flatten(1, 2), factor)


def fitted(flow: Tensor, logits: Tensor, settings: Tensor, dilation: int) -> Tensor:
    """At each pixel, the value of a plane that is fitted to the window round it by weighted least squares.

    The weights are a softmax of `logits`, less two penalties: on the log of a neighbour's squared difference
    in flow, and on its squared distance. `settings` has a channel for each, and one for the slope's ridge.
    """
    if routes.uses_stencil_kernels(flow, logits, settings):
        return stencils_cpu.fitted(flow, logits, settings, dilation)
    by_flow, by_distance, ridge = settings.split(1, 1)
    padded = pad(flow, [FIT_RADIUS * dilation] * 4, mode="replicate")
    window = unfold(padded, 2 * FIT_RADIUS + 1, dilation).view(len(flow), 2, -1, *flow.shape[2:])
    du, dv = (window.detach() - flow.detach()[:, :, None]).unbind(1)
    x, y = window_shifts(FIT_RADIUS, flow)
    logits = logits.addcmul((du * du).addcmul_(dv, dv).add_(SAME_FLOW).log_(), -by_flow)
    weights = logits.addcmul_((x * x + y * y)[:, None, None], -by_distance).softmax(1)

    mx, my, xx, xy, yy = project(torch.stack([x, y, x * x, x * y, y * y]), weights).split(1, 1)
    xx, xy, yy = xx - mx * mx + ridge, xy - mx * my, yy - my * my + ridge
    determinant = xx * yy - xy * xy
    tilt_x, tilt_y = (xy * my - yy * mx) / determinant, (xy * mx - xx * my) / determinant
    plane = torch.cat([1 - tilt_x * mx - tilt_y * my, tilt_x, tilt_y], 1)
    shares = weights * project(torch.stack([torch.ones_like(x), x, y], 1), plane)
    return (window * shares[:, None]).sum(2)


def window_shifts(radius: int, like: Tensor) -> Tensor:
    """(2, shifts): the x and y of each channel of a cost volume."""
    return (pixel_grid(2 * radius + 1, 2 * radius + 1, like) - radius).flatten(1)


def project(matrix: Tensor, maps: Tensor) -> Tensor:
    """Multiplies each pixel's channels by a matrix. Unlike a convolution, it is never rounded."""

    def multiply(maps: Tensor) -> Tensor:
        return torch.bmm(matrix.expand(len(maps), -1, -1), maps.flatten(2)).unflatten(2, maps.shape[2:])

    return in_full_precision(multiply, maps, matrix.dtype)
