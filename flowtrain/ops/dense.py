"""The dense block, and `apply_heads`, which runs it together with the layers that read its features."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pixel_shuffle

from flowtrain.ops import routes
from flowtrain.ops.bands import in_bands
from flowtrain.ops.dense_buffer import buffered_dense_block
from flowtrain.ops.dense_split import Filters, before_pixel_shuffle, split_dense_block
from flowtrain.ops.layers import Conv, is_3x3, laid_out_for
from flowtrain.ops.precision import in_full_precision, is_autocast, widened
from flowtrain.ops.tracing import has_hooks

SLOPE = 0.1  # of every leaky ReLU


class DenseBlock(nn.Module):
    """Each layer puts its output in front of its input.

    The faster routes repeat this `forward`, so do not edit it. Subclass it, or write a module of your own.
    """

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([layer(features), features], 1)
        return features


def apply_heads(block: nn.Module, inputs: Sequence[Tensor], flow_head: Any, *heads: Any) -> list[Tensor]:
    """Equals `features = block(cat(inputs, 1))`, and then `[head(features) for head in (flow_head, *heads)]`.

    Any modules will do. The faster routes are taken only for standard ones: those of exactly the types and
    settings that the routes reproduce, with no hooks. Autocast does not round a flow among the inputs on its
    way through `flow_head`.
    """
    layers = _standard_layers(block) if _is_standard_conv(flow_head) else []
    # The "split" and "bands" routes take each head's first layer with them, and leave the rest to be called.
    head_layers = [_layers_of(head) for head in heads]
    entries = [one[0] for one in head_layers]
    reach, bands = len(layers) + 1, 1
    if layers and all(map(_is_standard_conv, entries)):
        bands = routes.band_count(inputs[0], flow_head.in_channels, reach)
    route = routes.dense_route(
        inputs[0],
        is_standard_block=bool(layers),
        has_standard_heads=all(_is_standard_conv(one) or _is_standard_upsampler(one) for one in entries),
        bands=bands,
    )
    if route == "plain":
        return _run_plainly(block, inputs, flow_head, heads)
    if route == "buffer":
        return _run_in_buffer(layers, flow_head, heads, inputs)
    if route == "bands":
        flow, *outputs = in_bands(partial(_run_in_buffer, layers, flow_head, entries), inputs, reach, bands)
    else:
        flow, *outputs = _run_split(layers, flow_head, entries, inputs)
    for number, (_, *rest) in enumerate(head_layers):
        for layer in rest:
            outputs[number] = _call(layer, outputs[number])
    return [flow, *outputs]


def _run_plainly(
    block: nn.Module, inputs: Sequence[Tensor], flow_head: nn.Module, heads: Sequence[nn.Module]
) -> list[Tensor]:
    features = block(laid_out_for(block, torch.cat(list(inputs), 1)))
    dtype = next(flow_head.parameters(), features).dtype
    flow = in_full_precision(partial(_call, flow_head), features, dtype)
    return [flow, *(_call(head, features) for head in heads)]


def _run_in_buffer(
    layers: list[Filters], flow_head: nn.Conv2d, heads: Sequence[nn.Module], inputs: Sequence[Tensor]
) -> list[Tensor]:
    features = buffered_dense_block(inputs, layers, SLOPE)
    weight, exact_terms = _take_out_float32_inputs(flow_head.weight, inputs)
    flow = conv2d(features, weight, flow_head.bias, padding=1) if exact_terms else flow_head(features)
    return [sum(exact_terms, widened(flow)), *(_call(head, features) for head in heads)]


def _run_split(
    layers: list[Filters], flow_head: Any, heads: list[Any], inputs: Sequence[Tensor]
) -> list[Tensor]:
    weight, exact_terms = _take_out_float32_inputs(flow_head.weight, inputs)
    filters = [Filters(weight, flow_head.bias)]
    for head in heads:
        filters.append((before_pixel_shuffle if head.transposed else Filters)(head.weight, head.bias))
    flow, *outputs = split_dense_block(inputs, layers, SLOPE, filters)
    outputs = [
        pixel_shuffle(one, 2) if head.transposed else one for head, one in zip(heads, outputs, strict=True)
    ]
    return [sum(exact_terms, widened(flow)), *outputs]


def _call(module: nn.Module, features: Tensor) -> Tensor:
    return module(features.contiguous() if routes.needs_contiguous_input(module) else features)


def _take_out_float32_inputs(weight: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Under autocast, convolves each float32 input apart, since the block holds only a rounded copy of it.

    Returns the flow head's weight with zeros for those inputs, and their convolutions.
    """
    if not is_autocast(inputs[0]) or all(one.dtype != torch.float32 for one in inputs):
        return weight, []
    widths = [one.shape[1] for one in inputs]
    for_layers, *for_inputs = weight.split([weight.shape[1] - sum(widths), *widths], 1)
    terms = []
    for number, one in enumerate(inputs):
        if one.dtype == torch.float32:
            convolve = partial(conv2d, weight=for_inputs[number].float(), padding=1)
            terms.append(in_full_precision(convolve, one, torch.float32))
            for_inputs[number] = torch.zeros_like(for_inputs[number])
    return torch.cat([for_layers, *for_inputs], 1), terms


def _layers_of(module: nn.Module) -> list[Any]:
    """Flattens nested Sequentials. One with a hook stays whole, because it must be called."""
    if type(module) is nn.Sequential and len(module) and not has_hooks(module):
        return [layer for child in module for layer in _layers_of(child)]
    return [module]


def _standard_layers(block: nn.Module) -> list[Filters]:
    """The filters of a DenseBlock whose layers are all a convolution and a leaky ReLU. Otherwise none."""
    if type(block) is not DenseBlock or has_hooks(block):
        return []
    filters = []
    for layer in block.layers:
        conv, *rest = _layers_of(layer)
        is_leaky_relu = [type(one) for one in rest] == [nn.LeakyReLU] and rest[0].negative_slope == SLOPE
        if not (_is_standard_conv(conv) and is_leaky_relu):
            return []
        filters.append(Filters(conv.weight, conv.bias))
    return filters


def _is_standard_conv(layer: Any) -> bool:
    return (
        type(layer) in (Conv, nn.Conv2d) and is_3x3(layer) and layer.bias is not None and not has_hooks(layer)
    )


def _is_standard_upsampler(layer: Any) -> bool:
    """`before_pixel_shuffle` reproduces only this transposed convolution."""
    return (
        type(layer) is nn.ConvTranspose2d
        and (layer.kernel_size, layer.stride, layer.padding) == ((4, 4), (2, 2), (1, 1))
        and (layer.dilation, layer.output_padding, layer.groups) == ((1, 1), (0, 0), 1)
        and layer.bias is not None
        and not has_hooks(layer)
    )
