"""Flow along a video, where one pair's second frame is the next pair's first."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowtrain.models.base import FlowNetwork, PyramidNetwork, as_batch, check_frames, evaluating, resize


class SequencePredictor:
    """Gives what `predict` gives, but as a tensor on the network's device.

    It keeps the last frame and its features, so neither that frame nor the weights may change.
    """

    def __init__(self, network: FlowNetwork) -> None:
        self._network = network
        self._last: tuple[NDArray[np.uint8], list[Tensor]] | None = None

    @torch.no_grad()
    def __call__(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Tensor:
        network = self._network
        check_frames(first, second, network)
        with evaluating(network):
            if isinstance(network, PyramidNetwork):
                flow = self._reusing_features(network, first, second)
            else:
                flow = network(as_batch(first, network), as_batch(second, network))
        return flow[0].permute(1, 2, 0).float()

    def _reusing_features(
        self, network: PyramidNetwork, first: NDArray[np.uint8], second: NDArray[np.uint8]
    ) -> Tensor:
        height, width = np.shape(first)[:2]
        levels, size = network.levels(height, width), network.working_size(height, width)

        def encode(frame: NDArray[np.uint8]) -> list[Tensor]:
            return network.encode(resize(as_batch(frame, network), size), levels)

        if self._last and (self._last[0] is first or np.array_equal(self._last[0], first)):
            firsts = self._last[1]
        else:
            firsts = encode(first)
        self._last = second, encode(second)
        flow = network.for_frames(network.decode(firsts, self._last[1], levels), height, width)
        assert isinstance(flow, Tensor)
        return flow
