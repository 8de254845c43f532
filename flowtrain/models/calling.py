"""Call any network, the user's own too, and hold it to the contract of docs/own-network.md.

A user's network is an ordinary nn.Module. So nothing here reads its attributes, which may mean anything.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad

from flowtrain.errors import PartError
from flowtrain.models.base import as_batch, check_memory, evaluating, resize
from flowtrain.models.building import is_built_in, name_of
from flowtrain.models.guesses import Flows
from flowtrain.targets import TARGET, blaming

PADDING_MULTIPLE = 64
log = logging.getLogger(__name__)


def flows_of(network: nn.Module, forward: Callable[..., Any], first: Tensor, second: Tensor) -> list[Tensor]:
    """Call `forward`, which runs a user's `network`. Return its flows in float32, from coarse to fine."""
    # Copies, because the network may `view` its inputs, or change in place what the loss then reads.
    frames = [one.clone(memory_format=torch.contiguous_format) for one in (first, second)]
    with blaming_network(network, f"given two batches of shape {tuple(first.shape)}"):
        output = forward(*frames)
    flows = _checked(name_of(network), output, len(first))
    if network.training and torch.is_grad_enabled() and not flows[-1].requires_grad:
        raise PartError(f"model: {name_of(network)}: its last flow has no gradient; is it detached?")
    return flows


def blaming_network(network: nn.Module, occasion: str) -> AbstractContextManager[None]:
    return nullcontext() if is_built_in(network) else blaming("model", {TARGET: name_of(network)}, occasion)


def final_flow(network: nn.Module, first: Tensor, second: Tensor, padded: bool = False) -> Tensor:
    """The finest flow, at the size of the frames."""
    if is_built_in(network):
        return network(first, second)
    height, width = first.shape[2:]
    if padded:
        margins = [0, -width % PADDING_MULTIPLE, 0, -height % PADDING_MULTIPLE]
        first, second = (pad(frame, margins, mode="replicate") for frame in (first, second))
    flow = flows_of(network, network, first, second)[-1]
    return resize(flow, (first.shape[2], first.shape[3]))[..., :height, :width]


class Predictor:
    """Runs any network in evaluation mode, on uint8 (H, W, 3) frames of any size.

    Many networks take only sizes that their stride divides. Frames of a size that has failed are padded.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.padded_sizes: set[tuple[int, ...]] = set()

    def __call__(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self.on_device(first, second).contiguous().cpu().numpy()

    def on_device(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Tensor:
        """The (H, W, 2) float32 flow."""
        check_memory(self.network, *first.shape[:2])
        flow = self.of_batches(as_batch(first, self.network), as_batch(second, self.network))
        return flow[0].permute(1, 2, 0).float()

    @torch.no_grad()
    def of_batches(self, first: Tensor, second: Tensor) -> Tensor:
        size = tuple(first.shape[2:])
        with evaluating(self.network):
            try:
                return final_flow(self.network, first, second, padded=size in self.padded_sizes)
            except PartError as error:
                if size in self.padded_sizes or not any(side % PADDING_MULTIPLE for side in size):
                    raise
                try:
                    flow = final_flow(self.network, first, second, padded=True)
                except PartError:
                    raise error from error.__cause__
        self.padded_sizes.add(size)
        _say_padded(name_of(self.network), *size)
        return flow


@cache
def _say_padded(name: str, height: int, width: int) -> None:
    log.warning(
        "%s fails on frames of %dx%d, so they are padded to multiples of %d, and the flow is cut back",
        *(name, height, width, PADDING_MULTIPLE),
    )


def _checked(name: str, output: Any, pairs: int) -> list[Tensor]:
    flows = list(output) if isinstance(output, list | tuple) else [output]

    def refuse(expected: str) -> PartError:
        found = ", ".join(map(_describe, flows))
        found = f"[{found}]" if isinstance(output, list | tuple) else found
        return PartError(f"model: {name}: forward must return {expected}, but it returned {found}")

    if not flows or not all(isinstance(flow, Tensor) and flow.is_floating_point() for flow in flows):
        raise refuse("a flow or a list of flows, as floating-point tensors")
    if any(flow.dim() != 4 or flow.shape[:2] != (pairs, 2) or not flow.numel() for flow in flows):
        raise refuse(f"flows of shape (B, 2, h, w), here with B = {pairs}")
    if any(flow[0].numel() > flows[-1][0].numel() for flow in flows):
        raise refuse("its flows from coarse to fine, since the last one is the prediction")
    result = copy(output) if isinstance(output, Flows) else []  # A subclass of PWCNetFar keeps its guesses.
    result[:] = [flow.float() for flow in flows]
    return result


def _describe(value: Any) -> str:
    if not isinstance(value, Tensor):
        return "None" if value is None else f"a {type(value).__name__}"
    return str(tuple(value.shape)) if value.is_floating_point() else f"{value.dtype} {tuple(value.shape)}"
