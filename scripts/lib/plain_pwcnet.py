"""PWC-Net as one would first write it from the paper: the baseline of the benchmarks and the tests."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, grid_sample, interpolate, leaky_relu

from flowtrain.models.blocks import normalize_features
from flowtrain.models.pwcnet import FLOW_UNIT, PWCNet
from flowtrain.ops.reference import cost_volume


class PlainPWCNet(nn.Module):
    """Shares the weights of `network`, and none of its forward code. It does not resize frames."""

    def __init__(self, network: PWCNet) -> None:
        super().__init__()
        self.network: Any = network

    def forward(self, first: Tensor, second: Tensor) -> Tensor | list[Tensor]:
        network, flows, from_above = self.network, [], list[Tensor]()
        firsts, seconds = self._pyramid(first), self._pyramid(second)
        for level, decoder in zip(network.flow_levels, network.decoders, strict=True):
            here, there = firsts[level], seconds[level]
            if network.config.normalize_features:
                here, there = normalize_features(here), normalize_features(there)
            if from_above:
                there = _warp(there, from_above[0] * (FLOW_UNIT / 2**level))
            x = leaky_relu(cost_volume(here, there, radius=4, dilation=1), 0.1)
            if from_above:
                x = torch.cat([x, firsts[level], *from_above], 1)
            for layer in decoder.dense.layers:
                x = torch.cat([_activated(layer, x), x], 1)
            flow = _convolve(decoder.head, x)
            if level != network.flow_levels[-1]:
                from_above = [decoder.up_flow(flow), decoder.up_features(x)]
            else:
                for layer in network.context[0]:
                    x = _activated(layer, x)
                flow = flow + _convolve(network.context[1], x)
            flows.append(flow * FLOW_UNIT)
        return flows if self.training else interpolate(flows[-1], first.shape[2:], mode="bilinear")

    def _pyramid(self, frame: Tensor) -> list[Tensor]:
        pyramid = [x := frame - 0.5 if self.network.config.normalize_features else frame]
        for level in self.network.pyramid:
            for layer in level:
                x = _activated(layer, x)
            pyramid.append(x)
        return pyramid


def _convolve(layer: Any, x: Tensor) -> Tensor:
    return conv2d(x, layer.weight, layer.bias, layer.stride, layer.padding, layer.dilation)


def _activated(layer: Any, x: Tensor) -> Tensor:
    return leaky_relu(_convolve(layer[0], x), 0.1)


def _warp(image: Tensor, flow: Tensor) -> Tensor:
    height, width = image.shape[2:]
    x = torch.arange(width, device=flow.device) + flow[:, 0]
    y = torch.arange(height, device=flow.device)[:, None] + flow[:, 1]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    inside = grid_sample(torch.ones_like(image[:, :1]), grid.detach(), align_corners=False) >= 0.9999
    return grid_sample(image, grid, align_corners=False) * inside
