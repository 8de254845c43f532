"""Small windows over maps with a few contiguous channels, such as flow.

Each function is written in torch. Where a CPU needs no gradient, kernels/stencils_cpu.cpp does the same in
one pass over memory. A pixel outside a map is the nearest one inside, unless a function says otherwise.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate, pad, pixel_shuffle, unfold

from flowtrain.ops import routes, stencils_cpu
from flowtrain.ops.precision import in_full_precision
from flowtrain.ops.stencils_cpu import FIT_RADIUS, SAME_FLOW
from flowtrain.ops.warp import pixel_grid, sample

_LARGEST_LOGIT = 30  # Its exponential is far from overflowing.


def halved(maps: Tensor) -> Tensor:
    """The mean of 2x2 pixels. An odd side is rounded up."""
    if routes.uses_stencil_kernels(maps):
        return stencils_cpu.filtered(maps, (1 / 2, 1 / 2), stride=2)
    return avg_pool2d(_padded_for_halving(maps, 0), 2)


def smoothly_halved(maps: Tensor) -> Tensor:
    """Filters by 1, 3, 3, 1. A plain mean would turn fine patterns into coarse ones that move another way."""
    if routes.uses_stencil_kernels(maps):
        return stencils_cpu.filtered(maps, (1 / 8, 3 / 8, 3 / 8, 1 / 8), stride=2)
    return avg_pool2d(avg_pool2d(avg_pool2d(_padded_for_halving(maps, 1), 2, stride=1), 2, stride=1), 2)


def blurred(maps: Tensor) -> Tensor:
    """The mean of 3x3 pixels."""
    if routes.uses_stencil_kernels(maps):
        return stencils_cpu.filtered(maps, (1 / 3, 1 / 3, 1 / 3), stride=1)
    return avg_pool2d(pad(maps, [1] * 4, mode="replicate"), 3, stride=1)


def _padded_for_halving(maps: Tensor, margin: int) -> Tensor:
    height, width = maps.shape[2:]
    return pad(maps, [margin, margin + width % 2, margin, margin + height % 2], mode="replicate")


def enlarged(maps: Tensor, like: Tensor, factor: Literal[2, 4] = 2) -> Tensor:
    """Bilinear. It is cut to the size of `like`, since halving rounds an odd side up."""
    if maps.is_contiguous() and routes.uses_stencil_kernels(maps):
        return stencils_cpu.enlarged(maps, like.shape[2:], factor)
    return interpolate(maps, scale_factor=factor, mode="bilinear")[:, :, : like.shape[2], : like.shape[3]]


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


def neighbours(maps: Tensor, distance: int, radius: int = 1) -> Tensor:
    """(B, C, 9, H, W): each pixel's 3x3 grid of neighbours, row by row. A larger `radius` gives more."""
    columns = unfold(pad(maps, [radius * distance] * 4, mode="replicate"), 2 * radius + 1, dilation=distance)
    return columns.view(*maps.shape[:2], (2 * radius + 1) ** 2, *maps.shape[2:])


def as_weights(logits: Tensor) -> Tensor:
    """A softmax over the channels, in which no weight is so small that its products are subnormal."""
    weights = (logits - logits.detach().amax(1, keepdim=True)).clamp(min=-_LARGEST_LOGIT).exp_()
    return weights / weights.sum(1, keepdim=True)


def mixed(flow: Tensor, logits: Tensor, distance: int = 1, factor: int = 1) -> Tensor:
    """Each pixel gives `factor` x `factor` means of its `neighbours`, by 9 * factor**2 channels of logits."""
    if routes.uses_stencil_kernels(flow, logits):
        return stencils_cpu.mixed(flow, logits, distance, factor)
    weights = as_weights(logits.view(len(logits), 9, factor**2, *logits.shape[2:]))
    means = (neighbours(flow, distance)[:, :, :, None] * weights[:, None]).sum(2)
    return pixel_shuffle(means.flatten(1, 2), factor)


def fitted(flow: Tensor, logits: Tensor, settings: Tensor, dilation: int) -> Tensor:
    """At each pixel, the value of a plane that is fitted to the window round it by weighted least squares.

    The weights are a softmax of `logits`, less two penalties: on the log of a neighbour's squared difference
    in flow, and on its squared distance. `settings` has a channel for each, and one for the slope's ridge.
    """
    if routes.uses_stencil_kernels(flow, logits, settings):
        return stencils_cpu.fitted(flow, logits, settings, dilation)
    by_flow, by_distance, ridge = settings.split(1, 1)
    window = neighbours(flow, dilation, FIT_RADIUS)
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


def expected_shift(cost: Tensor, radius: int, sharpness: float) -> Tensor:
    """The mean of a cost volume's shifts, weighted by a softmax of `sharpness` times their costs."""
    if routes.uses_stencil_kernels(cost):
        return stencils_cpu.expected_shift(cost, radius, sharpness)
    return project(window_shifts(radius, cost), as_weights(cost * sharpness))


def window_shifts(radius: int, like: Tensor) -> Tensor:
    """(2, shifts): the x and y of each channel of a cost volume."""
    return (pixel_grid(2 * radius + 1, 2 * radius + 1, like) - radius).flatten(1)


def project(matrix: Tensor, maps: Tensor) -> Tensor:
    """Multiplies each pixel's channels by a matrix. Unlike a convolution, it is never rounded."""

    def multiply(maps: Tensor) -> Tensor:
        product = torch.bmm(matrix.expand(len(maps), -1, -1), maps.flatten(2))
        return product.view(len(maps), -1, *maps.shape[2:])

    return in_full_precision(multiply, maps, matrix.dtype)
