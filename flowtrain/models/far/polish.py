"""The finest level: a variational method, whose weights a narrow network sets.

Here the flow is already within about a pixel, so the frames' gradients show what is left of the error.
That takes no encoder and no cost volume, which at this size would cost more than all other levels together.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_, pad

from flowtrain.models import blocks
from flowtrain.models.far.decoder import DISTANCES, OUTPUTS, initialize_decoder
from flowtrain.models.far.layers import Head, Pointwise
from flowtrain.models.far.maps import detail, mean_square, tint
from flowtrain.models.matching import lands_inside
from flowtrain.ops.dense import SLOPE
from flowtrain.ops.layers import residual
from flowtrain.ops.stencils import blurred, displaced, enlarged, halved, mixed

_CUES = 20
_SWEEPS = 3  # of the solver, over each of the distances
_NOISE = 1e-4  # The square of a difference in brightness that says nothing.


class Frame(NamedTuple):
    grain: Tensor  # (B, 1, H, W): the brightness without its local mean
    colour: Tensor  # (B, 3, H / 2, W / 2)


class Reference(NamedTuple):
    """What every pass needs of the first frame. Slopes are by pixel of the half-size map."""

    slopes: Tensor  # (B, 2, H, W)
    structure: Tensor  # (B, 3, H / 2, W / 2): the means of their products xx, xy and yy
    cues: Tensor


def reference(first: Frame, second: Frame) -> Reference:
    padded = pad(first.grain, [1, 1, 1, 1], mode="replicate")
    x, y = padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2], padded[:, :, 2:, 1:-1] - padded[:, :, :-2, 1:-1]
    structure = torch.cat([halved(x * x), halved(x * y), halved(y * y)], 1)
    energies = torch.cat([structure[:, :1] + structure[:, 2:], mean_square(first.grain - second.grain)], 1)
    cues = torch.cat([tint(first.colour), _magnitude(energies)], 1)
    return Reference(torch.cat([x, y], 1), structure, cues)


class Polisher(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.entry = Pointwise(_CUES, width)
        self.body = nn.ModuleList(blocks.conv_stack(width, [width] * 2, [1, 2]))
        self.head = Head(width, sum(OUTPUTS) + 1)
        initialize_decoder(self, self.body, self.head)

    def forward(
        self, first: Frame, second: Frame, known: Reference, flow: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One pass. The flow has half the frames' size, and is in pixels of that size."""
        system, cues = _linearize(first, second, known, flow)
        hidden = leaky_relu_(self.entry(cues).add_(state, alpha=0.5), SLOPE)
        del cues  # the largest map of all
        for layer in self.body:
            hidden = residual(layer, hidden)
        correction, confidence, *logits, stillness = self.head(hidden).split([*OUTPUTS, 1], 1)
        system = system * (confidence + 1).clamp(max=5).exp()
        flow = _solve(flow + correction, system, logits)
        # This can turn a small flow into exactly zero, which no sum of corrections would reach.
        is_small = (-4 * flow.detach().square().sum(1, keepdim=True)).exp()
        return flow * (1 - (stillness - 3).sigmoid() * is_small), hidden


def _linearize(first: Frame, second: Frame, known: Reference, flow: Tensor) -> tuple[Tensor, Tensor]:
    """The normal equations of each pixel's error, as the channels xx, xy, yy, xt and yt, and the cues."""
    # Bilinear sampling blurs by an amount that depends on the flow, which would bias it.
    error = displaced(second.grain, enlarged(2 * flow, first.grain), is_cubic=True) - first.grain
    mismatch = halved(error * error)
    scale = known.structure[:, :1] + known.structure[:, 2:] + 2 * mismatch + _NOISE
    system = torch.cat([known.structure, halved(known.slopes * error)], 1) / scale
    colour_error = displaced(second.colour, flow) - first.colour
    cues = [
        known.cues,
        2 * system[:, :3],
        8 * system[:, 3:],
        6 * mismatch / scale,
        _magnitude(torch.cat([mismatch, colour_error.square().mean(1, keepdim=True)], 1)),
        2 * detail(flow).clamp(-2, 2),
        (4 * (flow - blurred(flow))).tanh(),
        lands_inside(flow),
        (4 * flow).tanh(),
    ]
    return system, torch.cat(cues, 1)


def _solve(flow: Tensor, system: Tensor, logits: list[Tensor]) -> Tensor:
    """Jacobi's method. In each step, a pixel balances its own equations against its neighbours' mean."""
    xx, xy, yy, xt, yt = system.split(1, 1)
    u, v = flow.split(1, 1)
    determinant = (xx + 1) * (yy + 1) - xy * xy
    by_u, by_v = torch.cat([yy + 1, -xy], 1) / determinant, torch.cat([-xy, xx + 1], 1) / determinant
    own = by_u * (xx * u + xy * v - xt) + by_v * (xy * u + yy * v - yt)
    for one, distance in _SWEEPS * list(zip(logits, DISTANCES, strict=True)):
        u, v = mixed(flow, one, distance).split(1, 1)
        flow = own.addcmul(by_u, u).addcmul_(by_v, v)
    return flow


def _magnitude(squares: Tensor) -> Tensor:
    return 0.35 * (squares + 1e-6).log() + 3
