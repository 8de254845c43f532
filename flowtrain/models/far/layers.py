"""The 1x1 layers between the two memory layouts: wide maps are channels_last, and flow is contiguous."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from flowtrain.ops.correlation import correlation
from flowtrain.ops.precision import in_full_precision, widened

EMBEDDING = 6  # channels, in which pixels that move together lie close
_INSIDE = 60.0  # The correlation is 0 outside the map, so this raises every logit inside far above it.


class Pointwise(nn.Conv2d):
    """A 1x1 convolution that reads either layout without a copy, and writes channels_last."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        pixels, weight = input.flatten(2).transpose(1, 2), self.weight.flatten(1)
        if input.stride(1) == 1:
            output = linear(pixels, weight, self.bias)
        else:
            output = torch.bmm(pixels, weight.t().expand(len(input), -1, -1))
            output = output if self.bias is None else output.add_(self.bias)
        return output.view(len(input), *input.shape[2:], -1).permute(0, 3, 1, 2)


class Head(nn.Conv2d):
    """A 1x1 convolution whose result is contiguous, and in float32 under autocast."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        weight = self.weight.flatten(1)
        if input.requires_grad:  # The other product would give its gradient the wrong layout.
            output = linear(input.flatten(2).transpose(1, 2), weight, self.bias).transpose(1, 2).contiguous()
        else:
            output = torch.baddbmm(self.bias[:, None], weight.expand(len(input), -1, -1), input.flatten(2))
        return widened(output).view(len(input), -1, *input.shape[2:])


def affinity(embedding: Tensor, trust: Tensor, radius: int, dilation: int, backend: str) -> Tensor:
    """For each neighbour in a window, its `trust` less its embedding's squared distance from the pixel's.

    A neighbour outside the map gets a very low value.
    """
    square = (embedding * embedding).sum(1, keepdim=True)
    query = torch.cat([embedding, torch.ones_like(trust), _INSIDE - square], 1)
    key = torch.cat([2 * embedding, trust - square, torch.ones_like(trust)], 1)

    def correlate(query: Tensor) -> Tensor:
        return correlation(query, key, radius, dilation, backend, reduction="sum")

    return in_full_precision(correlate, query, key.dtype).sub_(_INSIDE)
